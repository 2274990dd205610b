// How a new group finds the most advanced whole step, and gives it to all.

#ifndef HALAY_WORKER_ELASTIC_HAND_OVER_H_
#define HALAY_WORKER_ELASTIC_HAND_OVER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/torch/unit_optimizer.h"
#include "worker/elastic/carryover.h"
#include "worker/job.h"

namespace halay::worker {

// The same on all ranks.
struct Meeting {
  // Whether this is not the job's first group.
  bool interrupted = false;
  // RunIdentity::began, if any rank has been part of the run.
  std::optional<int64_t> began;
  // None if no rank has a replica. The rest is about that replica.
  std::optional<Progress> progress;
  int holder = 0;
  bool all_hold_it = false;
  std::vector<int64_t> bucket_sizes;
  OptimizerCounters counters;
};

// A collective. It brings the counts in `kept` up to date, and leaves its
// progress and replica alone.
Meeting Meet(const Job& job, Carryover& kept);

// A collective. Gives `kept` the meeting's progress and replica, or throws and
// leaves it what it had.
void HandOver(const Job& job, const Meeting& meeting, Carryover& kept);

}  // namespace halay::worker

#endif  // HALAY_WORKER_ELASTIC_HAND_OVER_H_
