// What a rank keeps from one group of an elastic job to the next.

#ifndef HALAY_WORKER_ELASTIC_CARRYOVER_H_
#define HALAY_WORKER_ELASTIC_CARRYOVER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/torch/unit_optimizer.h"
#include "worker/budget/memory_room.h"
#include "worker/checkpoint/checkpoint.h"
#include "worker/job.h"
#include "worker/report/reporter.h"
#include "worker/stop_request.h"
#include "worker/task.h"

namespace halay::worker {

// Where streamed data stands.
struct DataPlace {
  // Task::DataPosition of each rank of some group. None at the beginning.
  std::vector<std::string> positions;
  int64_t steps_since = 0;
};

// How far a run has got.
struct Progress {
  RunIdentity run;
  StepReport last;  // Of the last whole step.
  DataPlace data;   // After it.
};

struct Carryover {
  // Right after an atomic step. Returns `progress.last`, which is `report`.
  StepReport& Commit(const StepReport& report, const UnitOptimizer& optimizer);

  // After each Commit, on all ranks. Now and then they tell each other their
  // positions, so that none dies with its rank.
  void RefreshDataPlace(const Job& job, const Task& task);

  // With a replica, these two are always of the same step.
  Progress progress;
  std::optional<Replica> replica;

  // That of the last checkpoint known to be whole. Its writer sets it.
  std::atomic<int64_t> saved_step = 0;
  int64_t regroupings = 0;
  int64_t own_samples = 0;
  std::optional<MemoryRoom> room;
  std::optional<StopRequest> stop;  // So that no SIGTERM is forgotten.
  // Rank 0 leads for as long as it lives, and need not read its log again.
  std::unique_ptr<Reporter> reporter;
  int64_t logged_step = 0;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_ELASTIC_CARRYOVER_H_
