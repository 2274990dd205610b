// The engine at work. engine_watch.cc has how it keeps in touch, and
// engine_ending.cc how it leaves or fails.

#include "runtime/engine.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "coordinator/options.h"
#include "proto/coordinator.pb.h"
#include "proto/peer.pb.h"
#include "runtime/device_backend.h"
#include "runtime/peer_link.h"
#include "runtime/replay.h"
#include "runtime/submission.h"

namespace halay {
namespace {

// Keeps a message far below the coordinator's limit.
constexpr size_t kReadinessBytes = size_t{1} << 20;

}  // namespace

Engine::Engine(const SessionOptions& options, Connections& connections)
    : rank_(connections.registration.group().rank()),
      hosts_(std::move(connections.hosts)),
      transport_(std::move(connections.transport)),
      coordinator_(std::move(connections.coordinator)),
      registration_(connections.registration),
      terms_(connections.terms),
      timeline_(connections.timeline.get()),
      peers_(rank_, registration_.group().size(), *transport_),
      device_(options.device_backend ? options.device_backend : MakeNcclBackend,
              {.rank = rank_,
               .size = registration_.group().size(),
               .device = options.local_rank,
               .send =
                   [this](int rank, std::string bytes) {
                     SendForDevice(rank, std::move(bytes));
                   }}),
      dispatcher_(rank_, transport_->backend(), device_, timeline_,
                  progress_.step),
      replay_({.rank = rank_,
               .size = registration_.group().size(),
               .fusion_threshold = terms_.fusion_threshold()}) {}

void Engine::Report(const TrainingProgress& progress) {
  progress_.step.store(progress.step, std::memory_order_relaxed);
  progress_.samples.store(progress.samples, std::memory_order_relaxed);
  progress_.device_bytes.store(progress.device_bytes,
                               std::memory_order_relaxed);
}

bool Engine::Step(std::span<Letter> letters) {
  for (Letter& letter : letters) {
    std::visit([&](auto& content) { Read(content); }, letter);
  }
  bool busy = !letters.empty();
  if (closed()) return busy;

  if (SubmitSetChanges()) busy = true;
  if (busy) CarryOutReplay();
  if (MoveData()) busy = true;
  if (ReadPeers()) {
    busy = true;
    CarryOutReplay();
  }
  if (timeline_ != nullptr && SendForTimeline()) busy = true;
  return EndIfDue() || busy;
}

std::optional<Alarm> Engine::PrepareToSleep() {
  Alarm alarm;
  if (closed() || !peers_.connected()) return alarm;
  if (!transport_->link().PrepareToSleep()) return std::nullopt;
  alarm.link = transport_->link().descriptor();
  if (const DeviceBackend* device = device_.backend(); device && !broken_) {
    alarm.device = device->descriptor();
    alarm.timeout = std::min(alarm.timeout,
                             device->poll_interval().value_or(alarm.timeout));
  }
  return alarm;
}

absl::StatusOr<std::unique_ptr<Buffer>> Engine::Allocate(size_t bytes) {
  if (closed()) return ClosedError();
  return transport_->backend().Allocate(bytes);
}

void Engine::Read(Submission& submission) {
  if (submission.kind == Submission::Kind::kLeave) {
    regroups_ |= submission.regroups;
    if (!closed()) {
      leave_requests_.push_back(std::move(submission.operation));
    } else {
      if (std::exchange(regroups_, false)) LeaveCoordinator(/*regroups=*/true);
      dispatcher_.End(std::move(submission.operation), ResultOf(outcome_));
    }
    return;
  }
  if (absl::Status refusal = Refusal(submission); !refusal.ok()) {
    dispatcher_.End(std::move(submission.operation), std::move(refusal));
    return;
  }
  // Refusing just this one would pair later unnamed operations wrongly.
  if (dispatcher_.held() >= coordinator::kMaxOperationsInFlight) {
    Break(absl::ResourceExhaustedError(
        absl::StrCat("it has more than ", coordinator::kMaxOperationsInFlight,
                     " operations in flight")));
    dispatcher_.Hold(submission);
    return;
  }
  const Replay::Ticket ticket = dispatcher_.Hold(submission);
  if (submission.kind == Submission::Kind::kCollective) {
    replay_.Submit(ticket, std::move(submission.request));
  } else if (submission.kind == Submission::Kind::kJoin) {
    replay_.Join(ticket);
  } else {
    if (submission.removes > 0) removals_[ticket] = submission.removes;
    set_changes_.push_back(
        {.ticket = ticket, .request = std::move(submission.request)});
  }
}

absl::Status Engine::Refusal(const Submission& submission) const {
  if (closed() || !leave_requests_.empty()) return ClosedError();
  for (const auto& [ticket, set] : removals_) {
    if (set != submission.request.process_set) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("process set ", set, " is being removed"));
  }
  return absl::OkStatus();
}

absl::Status Engine::ClosedError() const {
  if (!outcome_.ok()) return outcome_;
  return absl::FailedPreconditionError("the session has been shut down");
}

bool Engine::ReadPeers() {
  bool any = false;
  while (const std::optional<PeerEvent> event = transport_->link().Receive()) {
    any = true;
    if (event->lost) {
      if (!peers_.closing(event->rank)) {
        NoteFault(proto::Fault::LOST, event->rank, event->text);
      }
    } else if (incoming_.ParseFromString(event->text)) {
      Read(event->rank, incoming_);
    } else {
      NoteFault(proto::Fault::FAILED, event->rank, "it sent a garbled message");
    }
  }
  return any;
}

void Engine::Read(int rank, proto::PeerMessage& message) {
  peers_.Hear(rank, message);
  if (message.has_verdict() && !verdict_) verdict_ = message.verdict();
  if (message.has_for_device()) {
    dispatcher_.PostToDevice(rank, std::move(*message.mutable_for_device()));
  }
  if (message.has_for_timeline() && timeline_ != nullptr) {
    timeline_->Receive(rank, message.for_timeline());
  }
  replay_.OnPeerMessage(rank, message);
}

bool Engine::SubmitSetChanges() {
  bool any = false;
  for (; !set_changes_.empty(); set_changes_.pop_front()) {
    SetChange& change = set_changes_.front();
    if (const auto removal = removals_.find(change.ticket);
        removal != removals_.end() &&
        (replay_.Oldest(removal->second) ||
         dispatcher_.OldestLaunched(removal->second))) {
      break;
    }
    replay_.Submit(change.ticket, std::move(change.request));
    any = true;
  }
  return any;
}

void Engine::CarryOutReplay() {
  Replay::Effects& effects = replay_.Flush();
  negotiations_.store(replay_.negotiations(), std::memory_order_relaxed);

  // First, so that the peers work while this rank launches.
  for (const auto& [rank, message] : effects.to_peers)
    peers_.Send(rank, message);
  if (effects.to_coordinator &&
      coordinator_state_ == CoordinatorState::kPresent) {
    TellCoordinator(*effects.to_coordinator);
  }
  for (Replay::Launch& launch : effects.launches) {
    if (broken_) break;
    if (const absl::Status status = dispatcher_.Launch(launch); !status.ok()) {
      Break(status);
    }
  }
  for (auto& [ticket, result] : effects.results) {
    if (removals_.erase(ticket) > 0 && result.ok() && !broken_ &&
        device_.backend() != nullptr) {
      device_.backend()->Forget(*result);
    }
    dispatcher_.End(ticket, std::move(result));
  }
  for (Replay::Stranded& stranded : effects.stranded) {
    removals_.erase(stranded.ticket);
    stranded_.push_back(std::move(stranded));
  }
}

void Engine::TellCoordinator(proto::Readiness& readiness) {
  auto& requests = *readiness.mutable_requests();
  auto next = requests.begin();
  do {
    proto::RankMessage message;
    proto::Readiness& batch = *message.mutable_readiness();
    if (next == requests.begin() && readiness.has_joiners()) {
      *batch.mutable_joiners() = readiness.joiners();
    }
    for (size_t bytes = 0; next != requests.end() && bytes < kReadinessBytes;) {
      bytes += next->ByteSizeLong();
      *batch.add_requests() = std::move(*next++);
    }
    coordinator_->Send(std::move(message));
  } while (next != requests.end());
}

bool Engine::MoveData() {
  if (!peers_.connected()) return false;
  const absl::StatusOr<bool> host = dispatcher_.ProgressHost();
  if (!host.ok()) {
    peers_.Disconnect();
    // A lost peer, if that is the cause, is the better fault to name.
    ReadPeers();
    Break(host.status());
    return true;
  }
  if (broken_) return *host;
  const absl::StatusOr<bool> device = dispatcher_.ProgressDevice();
  if (device.ok()) return *host || *device;
  ReadPeers();
  Break(device.status());
  return true;
}

void Engine::SendForDevice(int rank, std::string bytes) {
  if (rank == rank_) {
    dispatcher_.PostToDevice(rank, std::move(bytes));
    return;
  }
  proto::PeerMessage message;
  message.set_for_device(std::move(bytes));
  peers_.Send(rank, message.SerializeAsString());
}

bool Engine::SendForTimeline() {
  std::vector<Timeline::Message> messages = timeline_->TakeMessages();
  for (Timeline::Message& taken : messages) {
    proto::PeerMessage message;
    message.set_for_timeline(std::move(taken.bytes));
    peers_.SendAside(taken.rank, message);
  }
  if (said_goodbye_) last_spans_ += messages.size();
  return !messages.empty();
}

}  // namespace halay
