#ifndef HALAY_WORKER_TASK_H_
#define HALAY_WORKER_TASK_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/activation_memory.h"
#include "models/unit.h"
#include "worker/budget/memory_meter.h"
#include "worker/evaluation.h"
#include "worker/interruption.h"
#include "worker/metrics.h"
#include "worker/options.h"

namespace halay::worker {

// One rank's shares of a step's metrics. Summed over the ranks, they are the
// metrics.
struct MetricShares {
  std::vector<std::string> names;  // They include "loss" and "samples".
  at::Tensor values;               // fp64, on the model's device.
  // What the host knows without waiting. The examples that this rank trained
  // on: each the number of its row, or else a checksum of its content.
  std::vector<int64_t> examples;
  int64_t tokens = 0;
};

struct Step {
  int64_t index = 0;  // From 0.
  models::UnitObserver& observer;
  // The gradient must be that of the loss times this fp32 scalar.
  const at::Tensor& loss_scale;
  // Into which each rank cuts its rows. A budget may have raised it.
  int micro_batches = 1;
};

// What fine-tuning a copy of the model takes over from the run.
struct Original {
  UnitOptimizer& optimizer;
  MemoryMeter& meter;
  const TrainingOptions& training;
  int64_t eval_batch_size;
  Interruption interruption;
};

// The micro-batches that need the most memory.
struct TrainingShapes {
  models::BatchShape own;
  models::BatchShape squad;  // Of ScoreOnSquad.
};

// What the one training loop needs to know of a task. All ranks make the same
// calls.
class Task {
 public:
  virtual ~Task() = default;

  // 0 for data that is streamed.
  virtual int64_t steps_per_epoch() const = 0;

  // Runs forward and backward on each of this rank's micro-batches. Must not
  // wait for the device. Either of the last two steps may be run again.
  virtual MetricShares RunStep(const Step& step) = 0;

  // The token ids of that step on all ranks, if this rank can know them.
  virtual std::optional<std::vector<int64_t>> WordsOf(int64_t /*index*/) {
    return std::nullopt;
  }

  // The metrics of the whole job; none if there is nothing to evaluate on.
  // Throws Stopped if it is interrupted.
  virtual Metrics Evaluate(const Evaluation& evaluation) = 0;

  // Fine-tunes a copy of the model on SQuAD, and evaluates that. Likewise.
  virtual Metrics ScoreOnSquad(const Original& /*original*/) { return {}; }

  // On any of so many ranks, which need not be the job's. No collectives.
  virtual TrainingShapes LargestTrainingBatch(int micro_batches,
                                              int ranks) const = 0;
  virtual models::BatchShape LargestEvaluationBatch(int64_t batch_size,
                                                    int ranks) const = 0;
  // That ScoreOnSquad evaluates.
  virtual models::BatchShape LargestSquadBatch(int64_t /*batch_size*/) const {
    return {};
  }

  // Those that the loss does not depend on, which must not decay either.
  virtual std::vector<int> IdleParameters() const { return {}; }

  // Where this rank's data stands after the last RunStep, for a checkpoint.
  // Empty if the step's number says it all.
  virtual std::string DataPosition() const { return {}; }
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_TASK_H_
