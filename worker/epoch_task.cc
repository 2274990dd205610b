#include "worker/epoch_task.h"

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "worker/seed_streams.h"

namespace halay::worker {

EpochTask::EpochTask(const Job& job, const Options& options, int64_t rows,
                     models::Model& model)
    : job_(job),
      options_(options),
      model_(model),
      rows_(rows),
      batches_(BatchesOn(job.size())) {}

GlobalBatches EpochTask::BatchesOn(int ranks) const {
  const TrainingOptions& training = options_.training;
  return {
      rows_, training.GlobalBatch(ranks),
      training.shuffle ? std::optional(OrderKey(options_.seed)) : std::nullopt};
}

TrainingShapes EpochTask::LargestTrainingBatch(int micro_batches,
                                               int ranks) const {
  const TrainingOptions& training = options_.training;
  const GlobalBatches batches = BatchesOn(ranks);
  return {.own = LargestHand(batches,
                             training.max_steps.value_or(
                                 training.epochs * batches.steps_per_epoch()),
                             int64_t{micro_batches} * ranks,
                             [&](int64_t row) { return TokensOf(row); })};
}

std::vector<Setting> EpochTask::DescribeRows() const {
  absl::crc32c_t checksum{0};
  for (int64_t row = 0; row < rows_; ++row) {
    const models::PackedBatch batch = Pack({row}, /*dropout_key=*/0);
    for (const std::span values :
         {std::span(batch.ids), std::span(batch.targets)}) {
      checksum = absl::ExtendCrc32c(
          checksum,
          {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    }
  }
  return {{"the number of rows", absl::StrCat(rows_)},
          {"their checksum",
           absl::StrCat(absl::Hex(static_cast<uint32_t>(checksum)))}};
}

std::optional<std::vector<int64_t>> EpochTask::WordsOf(int64_t index) {
  const std::span<const int64_t> rows = batches_.RowsOf(index);
  return Pack({rows.begin(), rows.end()}, /*dropout_key=*/0).ids;
}

MetricShares EpochTask::RunStep(const Step& step) {
  const std::span<const int64_t> all = batches_.RowsOf(step.index);
  const auto global_count = static_cast<double>(all.size());
  const std::vector<std::vector<int64_t>> hands =
      DealByTokens(all, int64_t{step.micro_batches} * job_.size(),
                   [&](int64_t row) { return TokensOf(row); });
  const uint64_t dropout_key = DropoutKey(options_.seed, step.index);

  const auto scalar = [&](double value) {
    return at::full({}, value, at::device(model_.device()).dtype(at::kDouble));
  };
  const at::Tensor loss = scalar(0);
  const at::Tensor hits = scalar(0);
  std::vector<int64_t> examples;
  int64_t tokens = 0;
  for (size_t hand = job_.rank(); hand < hands.size(); hand += job_.size()) {
    const models::PlacedBatch batch =
        model_.Place(Pack(hands[hand], dropout_key));
    examples.insert(examples.end(), hands[hand].begin(), hands[hand].end());
    tokens += batch.tokens.host.size();

    const Loss sums =
        LossOf(batch, model_.Forward(batch, /*training=*/true, step.observer));
    loss.add_(sums.loss);
    hits.add_(sums.hits);
    model_.Backward(batch,
                    sums.gradient.div_(global_count).mul_(step.loss_scale),
                    step.observer);
  }
  // A GPU would not divide by a plain number, but multiply by its reciprocal.
  const at::Tensor rows = scalar(global_count);
  return {.names = {"loss", "accuracy", "samples", "tokens"},
          .values = at::stack({loss.div(rows), hits.div(rows),
                               scalar(static_cast<double>(examples.size())),
                               scalar(static_cast<double>(tokens))}),
          .examples = std::move(examples),
          .tokens = tokens};
}

}  // namespace halay::worker
