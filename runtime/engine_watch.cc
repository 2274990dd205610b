// What the engine does once a second: it tells the coordinator where it stands,
// and makes sure that its peers and the coordinator can still be reached.

#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "proto/coordinator.pb.h"
#include "runtime/engine.h"
#include "runtime/replay.h"

namespace halay {
namespace {

constexpr size_t kPendingShown = 16;
constexpr size_t kNameBytesShown = 256;

uint64_t ResidentBytes() {
  uint64_t mapped = 0;
  uint64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * getpagesize();
}

proto::OperationId Shown(Replay::Key key) {
  if (key.name.size() > kNameBytesShown) key.name.resize(kNameBytesShown);
  return key.ToId();
}

}  // namespace

void Engine::Read(Tick& tick) {
  // Ticks that have piled up behind a long step count as one.
  const Clock::time_point now = Clock::now();
  if (closed() || now - last_tick_ < std::chrono::milliseconds(500)) return;
  last_tick_ = now;
  SendPulse(tick);
  ProbePeers();
  if (coordinator_state_ == CoordinatorState::kAway &&
      ++seconds_away_ > terms_.restart_timeout_s() && rank_ == 0) {
    LoseCoordinator(absl::StrCat(departure_,
                                 ", and none took its place within ",
                                 terms_.restart_timeout_s(), " s"));
  }
}

uint64_t Engine::activity() const {
  return dispatcher_.activity() + peers_.messages() + last_spans_;
}

proto::Pulse Engine::MakePulse(const Tick& tick) const {
  proto::Pulse pulse;
  pulse.set_standing(tick.standing);
  pulse.set_step(progress_.step);
  pulse.set_samples(progress_.samples);
  pulse.set_device_bytes(progress_.device_bytes);
  pulse.set_resident_bytes(ResidentBytes());

  const Replay::Backlog backlog =
      replay_.Pending(dispatcher_.TicketsOf(tick.awaited), kPendingShown);
  for (const Replay::Key& key : backlog.keys) *pulse.add_pending() = Shown(key);
  pulse.set_awaited(backlog.favoured);
  pulse.set_pending_count(backlog.count);
  if (const std::optional<Replay::Key> key = dispatcher_.OldestLaunched()) {
    *pulse.mutable_transferring() = Shown(*key);
  }

  pulse.set_activity(activity());
  pulse.set_balance(peers_.balance() - decisions_read_);
  for (const int rank : peers_.Departed()) pulse.add_departed(rank);
  for (const Dispatcher::Record& record : dispatcher_.History()) {
    proto::Completion& completion = *pulse.add_completions();
    completion.set_step(record.step);
    if (record.status.ok()) {
      *completion.mutable_operation() = Shown(record.key);
      completion.set_tensors(record.tensors);
    } else {
      completion.set_error(
          record.status.message().substr(0, 4 * kNameBytesShown));
    }
  }
  return pulse;
}

void Engine::SendPulse(const Tick& tick) {
  if (coordinator_state_ != CoordinatorState::kPresent) return;
  proto::RankMessage message;
  *message.mutable_heartbeat()->mutable_pulse() = MakePulse(tick);
  coordinator_->Send(std::move(message));
}

void Engine::ProbePeers() {
  const bool stood_still =
      std::exchange(last_activity_, activity()) == activity();
  const bool held_up =
      stood_still && (!dispatcher_.idle() || !leave_requests_.empty());
  // A second longer than the coordinator, which names a frozen rank better.
  const int patience = HeartbeatTimeout(terms_) + 1;
  const Peers::Silence silence = peers_.Probe(held_up, patience);
  if (!silence.overdue || fault_) return;
  // A rank that reaches few of the others is itself the one that is cut off.
  const bool isolated =
      silence.silent > 1 && 2 * silence.silent >= std::ssize(hosts_);
  NoteFault(proto::Fault::CUT_OFF, isolated ? rank_ : *silence.overdue,
            absl::StrCat("no answer came for ", patience, " s"));
  fault_->set_witness(isolated ? *silence.overdue : rank_);
}

void Engine::Read(const CoordinatorEvent& event) {
  if (closed()) return;
  if (!event.ok()) {
    NoteCoordinatorGone(event.status());
  } else if (event->has_welcome()) {
    if (coordinator_state_ != CoordinatorState::kAway) return;
    coordinator_state_ = CoordinatorState::kPresent;
    decisions_read_ = 0;
    replay_.OnCoordinatorBack(event->incarnation());
  } else if (event->has_decisions()) {
    ++decisions_read_;
    replay_.OnDecisions(event->incarnation(), event->decisions());
  } else if (event->has_fault()) {
    if (!fault_) fault_ = event->fault();
  } else if (event->has_verdict()) {
    if (!verdict_) verdict_ = event->verdict();
    coordinator_judged_ = true;
  } else if (event->has_regroup()) {
    regroup_wanted_ = true;
  }
}

void Engine::NoteCoordinatorGone(const absl::Status& cause) {
  if (terms_.restart_timeout_s() == 0 || !absl::IsUnavailable(cause)) {
    if (coordinator_state_ != CoordinatorState::kLost) {
      LoseCoordinator(cause.message());
    }
    return;
  }
  // One that has been given up may still come, and must not miss this rank.
  if (coordinator_state_ == CoordinatorState::kPresent) {
    coordinator_state_ = CoordinatorState::kAway;
    departure_ = cause.message();
    seconds_away_ = 0;
  }
  proto::RankMessage message;
  proto::Registration& registration = *message.mutable_registration() =
      registration_;
  registration.set_returns(true);
  // Every decision of the lost stream has been applied by now.
  if (rank_ == 0) {
    *registration.mutable_legacy() = replay_.Legacy();
    registration.mutable_legacy()->mutable_hosts()->Assign(hosts_.begin(),
                                                           hosts_.end());
  }
  coordinator_->Reopen(message);
}

void Engine::LoseCoordinator(std::string_view cause) {
  coordinator_state_ = CoordinatorState::kLost;
  replay_.OnCoordinatorLost(cause);
}

}  // namespace halay
