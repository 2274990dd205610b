#ifndef HALAY_WORKER_EPOCH_TASK_H_
#define HALAY_WORKER_EPOCH_TASK_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "models/model.h"
#include "worker/batching.h"
#include "worker/job.h"
#include "worker/options.h"
#include "worker/task.h"

namespace halay::worker {

// A task whose training rows every rank holds. It goes through them in epochs,
// and its loss is the mean over a global batch.
class EpochTask : public Task {
 public:
  int64_t steps_per_epoch() const final { return batches_.steps_per_epoch(); }
  MetricShares RunStep(const Step& step) final;
  std::optional<std::vector<int64_t>> WordsOf(int64_t index) final;
  TrainingShapes LargestTrainingBatch(int micro_batches, int ranks) const final;

  // What tells these training rows from others, for TrainingRun::DescribeData.
  std::vector<Setting> DescribeRows() const;

 protected:
  // Sums over a batch's rows.
  struct Loss {
    at::Tensor loss;
    at::Tensor hits;
    at::Tensor gradient;  // Of `loss`, by the logits.
  };

  // The arguments must outlive it.
  EpochTask(const Job& job, const Options& options, int64_t rows,
            models::Model& model);

  const Job& job() const { return job_; }
  const Options& options() const { return options_; }
  models::Model& model() const { return model_; }

 private:
  GlobalBatches BatchesOn(int ranks) const;

  virtual int64_t TokensOf(int64_t row) const = 0;
  // With their targets.
  virtual models::PackedBatch Pack(const std::vector<int64_t>& rows,
                                   uint64_t dropout_key) const = 0;
  virtual Loss LossOf(const models::PlacedBatch& batch,
                      const at::Tensor& logits) const = 0;

  const Job& job_;
  const Options& options_;
  models::Model& model_;
  int64_t rows_;
  GlobalBatches batches_;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_EPOCH_TASK_H_
