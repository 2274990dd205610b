#ifndef HALAY_COORDINATOR_ATTENDEE_H_
#define HALAY_COORDINATOR_ATTENDEE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/outbox.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

// What a generation knows of one of its ranks.
class Attendee {
 public:
  enum class State : uint8_t {
    kMissing,
    kPresent,
    kReturning,  // It was with an earlier coordinator, and has not come yet.
    kLeft,
    kLost,
  };

  // Returns whether anything has happened to the rank since its last pulse.
  bool TakePulse(const proto::Pulse& pulse, absl::Duration now);
  const proto::Pulse& pulse() const { return pulse_; }

  // Whether it has missed more heartbeats than a busy machine explains.
  bool IsSilent(absl::Duration now) const;
  // For how long it has been seen to wait with nothing happening.
  absl::Duration stalled() const { return stalled_; }

  // All but the rank's number and what it waits for.
  proto::RankStatus Status(bool started, absl::Duration now) const;

  State state = State::kMissing;
  std::optional<StreamId> stream;
  int slot = 0;
  bool newcomer = false;  // It has been in no group before.
  proto::Member member;
  std::string ending;  // How its process ended, once a launcher has said.
  absl::Duration last_heard;
  // Messages of decisions on its stream, which its pulse's balance counts.
  uint64_t decisions_sent = 0;

 private:
  struct Milestone {
    absl::Duration time;
    int64_t step = 0;
    int64_t samples = 0;
  };

  proto::Pulse pulse_;
  absl::Duration unchanged_since_;
  absl::Duration stalled_;
  std::vector<Milestone> milestones_;  // The last few steps that were seen.
};

// Whether the rank has work that it cannot finish alone.
bool Waits(const proto::Pulse& pulse);

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_ATTENDEE_H_
