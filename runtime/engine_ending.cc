// How the engine leaves a job, and how it fails.

#include <chrono>
#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/describe.h"
#include "proto/coordinator.pb.h"
#include "proto/peer.pb.h"
#include "runtime/coordinator_link.h"
#include "runtime/engine.h"
#include "runtime/operation.h"
#include "runtime/replay.h"

namespace halay {
namespace {

// These bound waits on a frozen process; a live or dead one ends them sooner.
constexpr std::chrono::seconds kGoodbyeTimeout(30);
constexpr std::chrono::seconds kRelayTimeout(1);

}  // namespace

void Engine::Abandon() {
  if (!closed()) {
    if (!stranding_.ok() && !fault_ && dispatcher_.idle() &&
        !replay_.IsRelay()) {
      // The rank that left is the cause. This one must not be blamed as lost,
      // or keep slower ranks from finishing what was launched.
      Depart(stranding_);
    } else {
      Close(absl::CancelledError("the session was destroyed"));
    }
  }
  coordinator_.reset();
}

void Engine::NoteFault(proto::Fault::Kind kind, int rank,
                       std::string_view cause) {
  if (fault_) return;
  proto::Fault& fault = fault_.emplace();
  fault.set_kind(kind);
  fault.set_rank(rank);
  fault.set_cause(cause);
}

void Engine::Break(const absl::Status& cause) {
  broken_ = true;
  NoteFault(proto::Fault::FAILED, rank_, cause.message());
}

bool Engine::EndIfDue() {
  const bool any_stranded = !stranded_.empty() && FailStranded();
  // A joined rank cannot just give up: others count on it to stand in.
  if (const std::optional<int> gone = replay_.JoinStrandedBy()) {
    NoteFault(proto::Fault::LEFT, *gone, "");
  }

  if (verdict_) {
    AcceptVerdict();
  } else if (fault_) {
    // An idle rank has no tensor to name, so it speaks up at its next call.
    if (!dispatcher_.idle() || !leave_requests_.empty() || broken_)
      SeekVerdict();
  } else if (!leave_requests_.empty() && dispatcher_.idle() && Leave()) {
    return true;
  }
  return any_stranded || closed();
}

bool Engine::FailStranded() {
  const size_t count = stranded_.size();
  for (Replay::Stranded& stranded : std::exchange(stranded_, {})) {
    // What was launched had the leaver's part in it, and finishes first.
    if (dispatcher_.OldestLaunched(stranded.key.process_set)) {
      stranded_.push_back(std::move(stranded));
      continue;
    }
    proto::Fault fault;
    fault.set_kind(proto::Fault::LEFT);
    fault.set_rank(stranded.by);
    fault.set_step(progress_.step);
    *fault.mutable_operation() = stranded.key.ToId();
    const absl::Status status =
        absl::AbortedError(coordinator::Describe(fault, hosts_[stranded.by]));
    stranding_.Update(status);
    dispatcher_.End(stranded.ticket, status);
  }
  return stranded_.size() < count;
}

bool Engine::Leave() {
  const bool is_first_call = !std::exchange(said_goodbye_, true);
  if (is_first_call) {
    // Before any waiting, or two ranks that serve each other would never end.
    peers_.Broadcast(replay_.Goodbye());
    if (timeline_ != nullptr) timeline_->Close();
  }
  if (IsNeeded()) return is_first_call;
  absl::Status outcome = stranding_;
  if (timeline_ != nullptr) outcome.Update(timeline_->Finish());
  Depart(outcome);
  return true;
}

bool Engine::IsNeeded() const {
  if (replay_.IsRelay()) return true;
  if (timeline_ == nullptr || timeline_->closed()) return false;
  // A stranded rank may have gone without closing its timeline.
  return rank_ == 0 ? !peers_.all_closing() : !peers_.closing(0);
}

void Engine::AcceptVerdict() {
  if (registration_.elastic()) {
    // The stream stays, so that the next group waits while this rank lives.
    SendPulse({});
  } else if (coordinator_judged_) {
    // So that this rank can register for another session at once.
    LeaveCoordinator(/*regroups=*/false);
  }
  Close(absl::AbortedError(verdict_->message()));
}

void Engine::LeaveCoordinator(bool regroups) {
  if (coordinator_ == nullptr) return;
  proto::Leave leave;
  leave.set_regroups(regroups);
  if (!closed()) *leave.mutable_pulse() = MakePulse({});
  coordinator_->Leave(leave);
}

void Engine::SeekVerdict() {
  proto::Fault fault = *fault_;
  fault.set_step(progress_.step);
  std::optional<Replay::Key> held_up = dispatcher_.OldestLaunched();
  if (!held_up) held_up = replay_.Oldest();
  if (held_up) *fault.mutable_operation() = held_up->ToId();
  const bool heard = coordinator_state_ == CoordinatorState::kPresent;
  if (heard && !verdict_deadline_) {
    verdict_deadline_ = Clock::now() + absl::ToChronoSeconds(kVerdictTimeout);
    proto::RankMessage message;
    *message.mutable_fault() = fault;
    coordinator_->Send(std::move(message));
  }
  if (heard && Clock::now() < *verdict_deadline_) return;

  // Ranks see a loss in different ways, but should word it alike.
  if (fault.kind() == proto::Fault::LOST) {
    fault.set_cause("its connections closed without a shutdown");
  } else if (fault.kind() == proto::Fault::CUT_OFF) {
    // Only the coordinator could tell whether the other rank lives.
    fault.set_kind(proto::Fault::LOST);
    if (fault.rank() == rank_) fault.set_rank(fault.witness());
  }
  // Untold, the peers might blame this rank, whose connections close next.
  proto::PeerMessage message;
  message.mutable_verdict()->set_message(
      coordinator::Describe(fault, hosts_[fault.rank()]));
  peers_.BroadcastLast(message, kRelayTimeout);
  Close(absl::AbortedError(message.verdict().message()));
}

void Engine::Depart(const absl::Status& outcome) {
  proto::PeerMessage message;
  if (!said_goodbye_) message = replay_.Goodbye();
  message.set_closing(true);
  peers_.BroadcastLast(message, kGoodbyeTimeout);
  // An elastic job has finished only if this rank's part went well.
  LeaveCoordinator(std::exchange(regroups_, false) || !outcome.ok());
  Close(outcome);
}

void Engine::Close(const absl::Status& outcome) {
  peers_.Disconnect();
  device_.Close();
  transport_.reset();
  outcome_ = outcome;
  dispatcher_.Close(outcome);
  if (std::exchange(regroups_, false)) LeaveCoordinator(/*regroups=*/true);
  for (auto& operation : std::exchange(leave_requests_, {})) {
    dispatcher_.End(std::move(operation), ResultOf(outcome));
  }
}

}  // namespace halay
