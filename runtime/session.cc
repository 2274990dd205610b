#include "runtime/session.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/collective.h"
#include "runtime/driver.h"
#include "runtime/engine.h"
#include "runtime/operation.h"
#include "runtime/reception.h"
#include "runtime/rendezvous.h"
#include "runtime/request.h"
#include "runtime/submission.h"
#include "runtime/timeline/switched_timeline.h"

namespace halay {
namespace {

std::shared_ptr<Operation> Post(Driver& driver, Submission submission) {
  std::shared_ptr<Operation> operation = submission.operation;
  if (operation->done()) {
    operation->Release();
  } else {
    driver.Post(std::move(submission));
  }
  return operation;
}

}  // namespace

Handle::Handle(std::shared_ptr<Driver> driver,
               std::shared_ptr<Operation> operation)
    : driver_(std::move(driver)), operation_(std::move(operation)) {}

Handle& Handle::operator=(Handle&& other) noexcept {
  Wait().IgnoreError();
  driver_ = std::move(other.driver_);
  operation_ = std::move(other.operation_);
  return *this;
}

Handle::~Handle() { Wait().IgnoreError(); }

absl::Status Handle::Wait() {
  if (operation_ == nullptr) return absl::OkStatus();
  if (!operation_->done()) driver_->Wait(*operation_, Operation::Stage::kDone);
  operation_->Release();
  return operation_->result().status();
}

bool Handle::Poll() const {
  return operation_ == nullptr || operation_->done();
}

bool Handle::WaitFor(absl::Duration timeout) {
  return Poll() ||
         driver_->WaitFor(*operation_, Operation::Stage::kEnqueued, timeout);
}

absl::Status Handle::WaitOnStream(void* stream) {
  if (!Poll()) driver_->Wait(*operation_, Operation::Stage::kEnqueued);
  if (Poll()) return Wait();
  absl::Status status = operation_->end().Precede(stream);
  if (status.ok()) {
    operation_.reset();
    driver_.reset();
  }
  return status;
}

absl::StatusOr<std::unique_ptr<Session>> Session::Start(
    const SessionOptions& options) {
  return Enter(options, "");
}

absl::StatusOr<std::unique_ptr<Session>> Session::Enter(
    const SessionOptions& options, const std::string& last) {
  absl::StatusOr<std::shared_ptr<Driver>> driver =
      Driver::Create(options.interrupted);
  if (!driver.ok()) return driver.status();
  std::optional<proto::Welcome> group;
  if (!last.empty()) group.emplace().ParseFromString(last);
  absl::StatusOr<Connections> connections =
      Rendezvous(options, std::move(group), **driver);
  if (!connections.ok()) return connections.status();
  SwitchedTimeline* switched = nullptr;
  if (options.timeline_on_demand) {
    auto both =
        std::make_unique<SwitchedTimeline>(std::move(connections->timeline));
    switched = both.get();
    connections->timeline = std::move(both);
  }
  auto engine = std::make_unique<Engine>(options, *connections);
  std::unique_ptr<Session> session(new Session(options, *driver, *connections));
  session->switched_timeline_ = switched;
  session->reception_ = std::make_unique<Reception>(
      session->rank(), session->size(), engine->device(),
      /*timed=*/session->timeline() != nullptr);
  if (absl::Status status = (*driver)->Start(std::move(engine)); !status.ok()) {
    return status;
  }
  return session;
}

Session::Session(const SessionOptions& options, std::shared_ptr<Driver> driver,
                 Connections& connections)
    : options_(options),
      group_(connections.terms.SerializeAsString()),
      below_minimum_(connections.terms.below_minimum()),
      rank_(connections.registration.group().rank()),
      size_(connections.registration.group().size()),
      local_rank_(options.local_rank),
      local_size_(options.local_size),
      driver_(std::move(driver)),
      timeline_(std::move(connections.timeline)) {}

Session::~Session() { driver_->Stop(); }

absl::StatusOr<std::unique_ptr<Buffer>> Session::Allocate(size_t bytes) {
  return driver_->Allocate(bytes);
}

Handle Session::Submit(Collective collective) {
  return {driver_, Post(*driver_, reception_->Prepare({&collective, 1},
                                                      /*grouped=*/false))};
}

absl::Status Session::Run(Collective collective) {
  return driver_->Run(reception_->Prepare({&collective, 1}, /*grouped=*/false))
      .status();
}

Handle Session::SubmitGroup(std::vector<Collective> group) {
  if (group.empty()) return {};
  return {driver_,
          Post(*driver_, reception_->Prepare(group, /*grouped=*/true))};
}

absl::StatusOr<int> Session::AddProcessSet(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  absl::StatusOr<int> number =
      driver_->Run({.kind = Submission::Kind::kSetChange,
                    .request = AdditionRequest(ranks)});
  if (number.ok()) reception_->AddSet(*number, std::move(ranks));
  return number;
}

absl::Status Session::RemoveProcessSet(int process_set) {
  const absl::StatusOr<int> removed =
      driver_->Run({.kind = Submission::Kind::kSetChange,
                    .request = RemovalRequest(process_set),
                    .removes = process_set});
  if (removed.ok()) reception_->RemoveSet(process_set);
  return removed.status();
}

std::optional<std::vector<int>> Session::RanksOf(int process_set) const {
  const Reception::Ranks ranks = reception_->RanksOf(process_set);
  if (ranks == nullptr) return std::nullopt;
  return *ranks;
}

absl::StatusOr<int> Session::Join() {
  return driver_->Run({.kind = Submission::Kind::kJoin});
}

absl::Status Session::Shutdown() {
  return driver_->Run({.kind = Submission::Kind::kLeave}).status();
}

void Session::Abort() { driver_->Stop(); }

absl::Status Session::StartTimeline(const std::string& file) {
  if (switched_timeline_ == nullptr) {
    return absl::FailedPreconditionError("timeline_on_demand is not set");
  }
  return switched_timeline_->Start(file);
}

absl::Status Session::StopTimeline() {
  return switched_timeline_ == nullptr ? absl::OkStatus()
                                       : switched_timeline_->Stop();
}

SessionStats Session::stats() const {
  return {.coordinator_negotiations = driver_->engine().negotiations()};
}

void Session::Report(const TrainingProgress& progress) {
  driver_->engine().Report(progress);
}

bool Session::regroup_wanted() const {
  return driver_->engine().regroup_wanted();
}

absl::StatusOr<std::unique_ptr<Session>> Session::Regroup() {
  if (!elastic())
    return absl::FailedPreconditionError("the job is not elastic");
  // However this session ends, the next is what counts.
  driver_->Run({.kind = Submission::Kind::kLeave, .regroups = true})
      .IgnoreError();
  return Enter(options_, group_);
}

}  // namespace halay
