#ifndef HALAY_COORDINATOR_OPTIONS_H_
#define HALAY_COORDINATOR_OPTIONS_H_

#include <cstddef>
#include <cstdint>

namespace halay::coordinator {

// Far above real use. What passes one is refused at once.
inline constexpr int kMaxRanks = 1 << 20;
inline constexpr int kMaxMessageBytes = 64 << 20;
inline constexpr size_t kMaxNameBytes = 4096;
inline constexpr size_t kMaxAddressBytes = 64 << 10;  // With the host's name.
inline constexpr size_t kMaxOperationsInFlight = 1 << 20;  // Of one rank.

// Ranks send a heartbeat a second. By default either side gives the other up
// after this much silence.
inline constexpr int kSilenceSeconds = 30;
inline constexpr int kShortestSilenceSeconds = 3;

struct Options {
  // Of an elastic job: the slots, from 0, that the first group waits for.
  int size = 1;
  // Fusing saves latency, which larger transfers do not notice, and makes the
  // first member wait for the last.
  uint64_t fusion_threshold = uint64_t{4} << 20;

  // Above 0 the job is elastic, and a smaller group does not train.
  int min_size = 0;
  int heartbeat_timeout_s = kSilenceSeconds;
  // After a rank has waited so long, for one that is alive: a warning, and the
  // end of the job. 0 is never.
  int stall_warning_s = 30;
  int stall_timeout_s = 0;
  // How long ranks wait for this coordinator's successor. 0 if none will come.
  int restart_timeout_s = 0;
  // Whether a launcher says how each process ends.
  bool has_launcher = false;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_OPTIONS_H_
