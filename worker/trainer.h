// The one training loop.

#ifndef HALAY_WORKER_TRAINER_H_
#define HALAY_WORKER_TRAINER_H_

#include <cstdint>
#include <optional>
#include <string>

#include "models/model.h"
#include "models/unit.h"
#include "runtime/timeline/timeline.h"
#include "runtime/torch/unit_optimizer.h"
#include "worker/budget/memory_meter.h"
#include "worker/checkpoint/checkpoint_writer.h"
#include "worker/elastic/carryover.h"
#include "worker/health/stragglers.h"
#include "worker/interruption.h"
#include "worker/job.h"
#include "worker/options.h"
#include "worker/report/reporter.h"
#include "worker/report/time_ledger.h"
#include "worker/task.h"

namespace halay::worker {

// What surrounds the steps. Any of it may be absent.
struct Surroundings {
  std::string activity = "training";  // Labels the progress line.
  int64_t steps_done = 0;
  int64_t eval_batch_size = 1;
  Reporter* reporter = nullptr;  // On rank 0.
  CheckpointWriter* checkpoints = nullptr;
  Interruption interruption;
  Carryover* kept = nullptr;  // Of the job's own run.
};

// On a GPU the host enqueues a whole step without waiting, and only then reads
// the metrics of the step before.
class Trainer final : private models::UnitObserver {
 public:
  // Moves the model's parameters into the optimizer's buckets, leaving their
  // values undefined. The optimizer's SetValues must fill them before Run,
  // unless it goes on from `replica`.
  Trainer(const Job& job, const TrainingOptions& options, models::Model& model,
          const std::vector<int>& idle_parameters = {},
          const Replica* replica = nullptr);

  UnitOptimizer& optimizer() { return optimizer_; }
  MemoryMeter& meter() { return meter_; }

  // Trains, evaluates and saves as the options say. Leaves the ranks' part of
  // the summary empty. Throws Stopped, after a checkpoint, if that was asked,
  // and RegroupingWanted.
  RunSummary Run(Task& task, const Surroundings& surroundings = {});

  // After Run.
  const PhaseSeconds& seconds() const { return seconds_; }
  const Pace& pace() const { return pace_; }

 private:
  class Loop;

  void EnterForward(int unit) override;
  void LeaveForward(int unit) override;
  void EnterBackward(int unit) override;
  void GradientReady(int parameter) override {
    optimizer_.GradientReady(parameter);
  }
  void LeaveBackward(int unit) override;
  void BeginSpan(Activity activity, int unit);

  const Job& job_;
  TrainingOptions options_;
  models::Model& model_;
  UnitOptimizer optimizer_;
  MemoryMeter meter_;
  TimeLedger ledger_;
  PhaseSeconds seconds_ = {};
  Pace pace_ = {};
  std::optional<ScopedSpan> span_;  // Of the unit at work.
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_TRAINER_H_
