#include "worker/elastic/carryover.h"

#include <cstdint>

namespace halay::worker {

StepReport& Carryover::Commit(const StepReport& report,
                              const UnitOptimizer& optimizer) {
  if (replica) {
    replica->counters = optimizer.counters();
  } else {
    replica = optimizer.replica();
  }
  ++progress.data.steps_since;
  progress.last = report;
  return progress.last;
}

void Carryover::RefreshDataPlace(const Job& job, const Task& task) {
  // A new group reads so many batches again at most, and drops them.
  constexpr int64_t kPeriod = 32;
  if (task.steps_per_epoch() > 0 || progress.data.steps_since < kPeriod) return;
  progress.data = {
      .positions = job.AllGatherBytes("data positions", task.DataPosition())};
}

}  // namespace halay::worker
