#include "coordinator/attendee.h"

#include <algorithm>
#include <cstddef>

#include "absl/time/time.h"
#include "coordinator/options.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {
namespace {

constexpr size_t kMilestones = 10;

}  // namespace

bool Waits(const proto::Pulse& pulse) {
  return pulse.standing() != proto::Pulse::RUNNING ||
         pulse.pending_count() > 0 || pulse.has_transferring();
}

bool Attendee::TakePulse(const proto::Pulse& pulse, absl::Duration now) {
  const bool changed =
      pulse.activity() != pulse_.activity() || Waits(pulse) != Waits(pulse_);
  if (changed || !Waits(pulse)) unchanged_since_ = now;
  stalled_ = now - unchanged_since_;
  if (pulse.step() < pulse_.step()) milestones_.clear();
  if (pulse.step() != pulse_.step()) {
    if (milestones_.size() == kMilestones) {
      milestones_.erase(milestones_.begin());
    }
    milestones_.push_back(
        {.time = now, .step = pulse.step(), .samples = pulse.samples()});
  }
  pulse_ = pulse;
  return changed;
}

bool Attendee::IsSilent(absl::Duration now) const {
  return now - last_heard > absl::Seconds(kShortestSilenceSeconds);
}

proto::RankStatus Attendee::Status(bool started, absl::Duration now) const {
  proto::RankStatus status;
  status.set_slot(slot);
  status.set_host(member.host());
  status.set_pid(member.pid());
  status.set_step(pulse_.step());
  if (state != State::kPresent) {
    status.set_state(proto::RankStatus::MISSING);
    if (state == State::kLeft) status.set_state(proto::RankStatus::LEFT);
    if (state == State::kLost) status.set_state(proto::RankStatus::LOST);
    return status;
  }
  status.set_state(Waits(pulse_) ? proto::RankStatus::WAITING
                                 : proto::RankStatus::RUNNING);
  if (!started) status.set_state(proto::RankStatus::JOINING);
  if (IsSilent(now)) status.set_state(proto::RankStatus::SILENT);
  status.set_resident_bytes(pulse_.resident_bytes());
  status.set_device_bytes(pulse_.device_bytes());
  status.set_stalled_seconds(absl::ToDoubleSeconds(stalled_));
  status.set_silent_seconds(absl::ToDoubleSeconds(now - last_heard));
  if (milestones_.size() < 2) return status;

  const Milestone& first = milestones_.front();
  const Milestone& last = milestones_.back();
  // Once the next step is overdue, the rate falls.
  const absl::Duration span = last.time - first.time;
  const double seconds = absl::ToDoubleSeconds(std::max(
      span,
      now - first.time - (span / (milestones_.size() - 1)) - absl::Seconds(1)));
  if (seconds <= 0) return status;
  const auto rate = [&](auto from, auto to) {
    return (static_cast<double>(to) - static_cast<double>(from)) / seconds;
  };
  status.set_steps_per_second(rate(first.step, last.step));
  status.set_samples_per_second(rate(first.samples, last.samples));
  return status;
}

}  // namespace halay::coordinator
