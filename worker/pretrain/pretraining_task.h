#ifndef HALAY_WORKER_PRETRAIN_PRETRAINING_TASK_H_
#define HALAY_WORKER_PRETRAIN_PRETRAINING_TASK_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "models/model.h"
#include "worker/job.h"
#include "worker/options.h"
#include "worker/records/record_stream.h"
#include "worker/squad/squad_probe.h"
#include "worker/task.h"

namespace halay::worker {

struct PretrainingData {
  std::unique_ptr<RecordStream> train;
  // This rank's share, which may be empty while others' are not.
  std::vector<PretrainingRecord> validation;
  bool validates = false;
  int sequence_length = 0;
  SquadProbe* squad = nullptr;  // Null without --squad_frequency.
};

// Masked LM plus sentence order. The arguments must outlive it.
class PretrainingTask final : public Task {
 public:
  PretrainingTask(const Job& job, const Options& options,
                  const PretrainingData& data, models::Model& model)
      : job_(job), options_(options), data_(data), model_(model) {}

  int64_t steps_per_epoch() const override { return 0; }
  MetricShares RunStep(const Step& step) override;
  Metrics Evaluate(const Evaluation& evaluation) override;
  models::BatchShape LargestEvaluationBatch(int64_t batch_size,
                                            int ranks) const override;
  models::BatchShape LargestSquadBatch(int64_t batch_size) const override;
  Metrics ScoreOnSquad(const Original& original) override;
  TrainingShapes LargestTrainingBatch(int micro_batches,
                                      int ranks) const override;
  std::vector<int> IdleParameters() const override;
  std::string DataPosition() const override { return data_.train->Position(); }

 private:
  using Records = std::span<const PretrainingRecord>;

  // This rank's records of the next step, or of one of the last two.
  Records RecordsOf(int64_t step);

  // Their dropout follows from `key` and their places, from `first_place` on.
  models::PlacedBatch Place(Records records, uint64_t key,
                            int64_t first_place) const;
  // The sum of the weights of their predictions.
  double WeightOf(Records records) const;
  // Of so many records, were they all full.
  models::BatchShape ShapeOf(int64_t records) const;

  const Job& job_;
  const Options& options_;
  const PretrainingData& data_;
  models::Model& model_;
  std::map<int64_t, std::vector<PretrainingRecord>> recent_;  // By step.
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_PRETRAIN_PRETRAINING_TASK_H_
