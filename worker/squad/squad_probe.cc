#include "worker/squad/squad_probe.h"

#include <algorithm>
#include <cstdint>
#include <memory>

#include "models/weights.h"
#include "runtime/rounding.h"
#include "worker/budget/plan_choice.h"
#include "worker/squad/recipe.h"
#include "worker/squad/squad_data.h"
#include "worker/squad/squad_task.h"
#include "worker/trainer.h"

namespace halay::worker {
namespace {

// Of the pretraining's settings, only how the ranks work together stays.
Options FineTuning(Options options, SquadVersion version, int ranks) {
  TrainingOptions training;
  training.max_gradient_norm = 1;
  training.compression = options.training.compression;
  training.replica_check_frequency = options.training.replica_check_frequency;
  training.log_frequency = 0;
  training.validation_frequency = 0;
  training.checkpoint_frequency = 0;
  options.training = WithRecipe(training, options.squad, version, ranks);
  return options;
}

class Probe final : public SquadProbe {
 public:
  Probe(const Job& job, const Options& options, const ModelSource& source)
      : job_(job),
        asked_micro_batches_(options.training.micro_batches),
        length_(static_cast<int>(
            std::min<int64_t>(kSquadLength, source.config.max_positions))),
        data_(SquadData::Load(job, options, source, length_)),
        options_(FineTuning(options, data_.version,
                            options.Ranks(job.full_size()))) {}

  Metrics Score(const models::Model& model, const Original& original) override {
    original.meter.BeforeCopy();
    MemoryRows rows;
    Metrics metrics = FineTuneAndEvaluate(model, original, rows);
    original.meter.AfterCopy(rows);
    return metrics;
  }

  models::BatchShape LargestBatch(int micro_batches) const override {
    const int64_t windows = DivideUp(Rows(), MicroBatches(micro_batches));
    return {
        .sequences = windows, .tokens = windows * length_, .longest = length_};
  }

  models::BatchShape LargestEvaluationBatch(int64_t batch_size) const override {
    return LargestEvaluationBatchOf(data_, batch_size);
  }

 private:
  // It changes when an elastic job regroups.
  int ranks() const { return options_.Ranks(job_.size()); }

  int64_t Rows() const {
    return DivideUp(options_.training.GlobalBatch(ranks()), ranks());
  }

  // Where a budget has cut pretraining's micro-batches, these are cut alike.
  int MicroBatches(int of_pretraining) const {
    return static_cast<int>(
        std::min(Rows(), options_.training.micro_batches *
                             DivideUp(of_pretraining, asked_micro_batches_)));
  }

  Metrics FineTuneAndEvaluate(const models::Model& model,
                              const Original& original, MemoryRows& rows) {
    const TrainingOptions& theirs = original.training;
    const MemoryPlan plan = {
        .stage = theirs.zero_stage,
        .recomputes = theirs.recomputes,
        .offload = theirs.offload,
        .micro_batches = MicroBatches(theirs.micro_batches)};
    const std::unique_ptr<models::Model> copy =
        job_.device().NewModel(model.config(), models::Head::kSpan);
    SquadTask task(job_, options_, data_, *copy);
    Trainer trainer(job_, plan.Applied(options_.training, ranks()), *copy);
    trainer.optimizer().SetValues([&](int parameter) {
      if (!copy->BelongsToHead(copy->parameters()[parameter])) {
        original.optimizer.Gather(parameter);
      }
      if (!job_.leads()) return;
      models::CopyFromEncoder(model, *copy, parameter, options_.seed);
    });
    original.optimizer.Synchronize();
    trainer.Run(task, {.activity = "fine-tuning on SQuAD",
                       .interruption = original.interruption});
    Metrics metrics =
        task.Evaluate({job_, original.eval_batch_size, &trainer.optimizer(),
                       original.interruption});
    rows = trainer.meter().Read();
    return metrics;
  }

  const Job& job_;
  int asked_micro_batches_;
  int length_;
  SquadData data_;
  Options options_;
};

}  // namespace

std::unique_ptr<SquadProbe> SquadProbe::Open(const Job& job,
                                             const Options& options,
                                             const ModelSource& source) {
  return std::make_unique<Probe>(job, options, source);
}

}  // namespace halay::worker
