// Tells a deadlock from a slow rank, by the ranks' pulses.

#ifndef HALAY_COORDINATOR_STALL_WATCH_H_
#define HALAY_COORDINATOR_STALL_WATCH_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/attendee.h"
#include "coordinator/diagnosis.h"
#include "coordinator/options.h"

namespace halay::coordinator {

// Pulses are of different moments, so one from each rank proves nothing. But if
// each rank has sent two more since the last change anywhere, there was a
// moment at which all stood as they say. If no message was in flight then, and
// no thread could submit, they will stand so for ever. Pulses that piled up
// while the coordinator did not run come all at once, so it also lets as much
// time pass as two take.
class StallWatch {
 public:
  struct Finding {
    enum class Kind : uint8_t { kWarning, kDeadlock, kTimeout };

    Kind kind = Kind::kWarning;
    std::string text;
    std::optional<int> laggard;
  };

  explicit StallWatch(const Options& options)
      : options_(options), quiet_(options.size) {}

  // Anything that may let a rank go on.
  void NoteChange() { ++changes_; }
  // After NoteChange, if the pulse showed one.
  void NotePulse(int rank, bool changed);

  std::optional<Finding> Check(std::span<const Attendee> ranks,
                               Diagnosis& diagnosis, absl::Duration now);

 private:
  struct Quiet {
    uint64_t since_change = 0;
    int pulses = 0;
  };

  // Whether all ranks wait, and no message can end that.
  bool AllStandStill(std::span<const Attendee> ranks, absl::Duration now) const;

  Options options_;
  uint64_t changes_ = 0;
  // As of the last Check that found new ones.
  uint64_t changes_seen_ = 0;
  absl::Duration changed_at_;
  std::vector<Quiet> quiet_;  // By rank.
  bool warned_of_standstill_ = false;
  // Doubles with each warning of one stall.
  absl::Duration warned_at_;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_STALL_WATCH_H_
