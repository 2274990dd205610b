#include "worker/pretrain/pretraining_task.h"

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "models/kernels/dropout.h"
#include "models/pretraining_loss.h"
#include "runtime/torch/collectives.h"
#include "worker/seed_streams.h"

namespace halay::worker {
namespace {

// What the script that --clip local follows adds to a micro-batch's weights.
constexpr double kLocalWeightEpsilon = 1e-5;

double Reciprocal(double x) { return x > 0 ? 1 / x : 0; }

// The same text with other masks is another record. Exact as a double.
int64_t ChecksumOf(const PretrainingRecord& record) {
  uint64_t key = 0;
  for (const auto* list :
       {&record.ids, &record.masked_positions, &record.masked_ids}) {
    for (const int32_t number : *list) key = models::DeriveKey(key, number);
  }
  return static_cast<int64_t>(key >> 11);
}

}  // namespace

PretrainingTask::Records PretrainingTask::RecordsOf(int64_t step) {
  if (!recent_.contains(step)) {
    recent_.erase(step - 2);
    recent_.emplace(step, data_.train->Next());
  }
  return recent_.at(step);
}

models::PlacedBatch PretrainingTask::Place(Records records, uint64_t key,
                                           int64_t first_place) const {
  models::PackedBatch batch;
  for (const PretrainingRecord& record : records) {
    models::PretrainingTargets targets = {.order_label = record.order_label};
    if (!options_.pretrain.skip_mlm) {
      targets.positions = record.masked_positions;
      targets.ids = record.masked_ids;
      targets.weights = record.masked_weights;
    }
    models::AddForPretraining(
        batch,
        {.ids = record.ids,
         .second_segment = record.second_segment,
         .dropout_key = models::DeriveKey(key, first_place++)},
        targets);
  }
  return model_.Place(std::move(batch));
}

double PretrainingTask::WeightOf(Records records) const {
  if (options_.pretrain.skip_mlm) return 0;
  double weight = 0;
  for (const PretrainingRecord& record : records) {
    weight = std::accumulate(record.masked_weights.begin(),
                             record.masked_weights.end(), weight);
  }
  return weight;
}

MetricShares PretrainingTask::RunStep(const Step& step) {
  const TrainingOptions& training = options_.training;
  const Records own = RecordsOf(step.index);
  const int64_t own_place =
      SliceOf(training.GlobalBatch(job_.size()), job_.rank(), job_.size())
          .offset;
  const bool local = training.clipping == Clipping::kLocal;
  // Only its reader knows a record's weights. On a GPU the host is a step
  // ahead, so waiting here for the other hosts leaves the device busy.
  std::array global_weight = {WeightOf(own)};
  if (!local) SumOverRanks(job_.session(), "masked weights", global_weight);
  const double order_divisor = static_cast<double>(
      local ? training.batch_size : training.GlobalBatch(job_.size()));
  // Locally each micro-batch has a mean of its own, and those are reported as
  // their mean.
  const double share = local ? 1.0 / (training.micro_batches * job_.size()) : 1;
  const uint64_t key = DropoutKey(options_.seed, step.index);

  const auto scalar = [&](double value) {
    return at::full({}, value, at::device(model_.device()).dtype(at::kDouble));
  };
  const at::Tensor means = scalar(0).new_zeros({2, 2});  // Of MLM and order.
  int64_t tokens = 0;
  std::vector<int64_t> examples;
  for (int pass = 0; pass < step.micro_batches; ++pass) {
    const auto [first, count] =
        SliceOf(std::ssize(own), pass, step.micro_batches);
    const Records records = own.subspan(first, count);
    const models::PlacedBatch batch = Place(records, key, own_place + first);
    tokens += batch.tokens.host.size();
    std::ranges::transform(records, std::back_inserter(examples), ChecksumOf);
    const models::LossFactors factors = {
        .mlm = Reciprocal(local ? WeightOf(records) + kLocalWeightEpsilon
                                : global_weight[0]),
        .order = options_.pretrain.skip_sop ? 0 : 1 / order_divisor,
        .scale = step.loss_scale};
    const models::PretrainingLoss loss = models::LossAndGradient(
        batch, model_.Forward(batch, /*training=*/true, step.observer),
        factors);
    means[0].add_(loss.sums.narrow(0, 0, 2), factors.mlm * share);
    means[1].add_(loss.sums.narrow(0, 2, 2), factors.order * share);
    model_.Backward(batch, loss.gradient, step.observer);
  }
  return {.names = {"loss", "mlm_loss", "mlm_acc", "sop_loss", "sop_acc",
                    "samples", "tokens"},
          .values = at::stack({means[0][0].add(means[1][0]), means[0][0],
                               means[0][1], means[1][0], means[1][1],
                               scalar(static_cast<double>(own.size())),
                               scalar(static_cast<double>(tokens))}),
          .examples = std::move(examples),
          .tokens = tokens};
}

models::BatchShape PretrainingTask::ShapeOf(int64_t records) const {
  const PretrainOptions& pretrain = options_.pretrain;
  const int64_t length = data_.sequence_length;
  const int64_t predictions =
      pretrain.skip_mlm
          ? 0
          : std::min<int64_t>(pretrain.max_predictions, length - 1);
  return {.sequences = records,
          .tokens = records * length,
          .longest = length,
          .predictions = records * predictions};
}

TrainingShapes PretrainingTask::LargestTrainingBatch(int micro_batches,
                                                     int ranks) const {
  const int64_t own =
      SliceOf(options_.training.GlobalBatch(ranks), 0, ranks).count;
  return {.own = ShapeOf(SliceOf(own, 0, micro_batches).count),
          .squad = data_.squad != nullptr
                       ? data_.squad->LargestBatch(micro_batches)
                       : models::BatchShape()};
}

models::BatchShape PretrainingTask::LargestEvaluationBatch(
    int64_t batch_size, int /*ranks*/) const {
  return ShapeOf(data_.validates ? batch_size : 0);
}

models::BatchShape PretrainingTask::LargestSquadBatch(
    int64_t batch_size) const {
  if (data_.squad == nullptr) return {};
  return data_.squad->LargestEvaluationBatch(batch_size);
}

Metrics PretrainingTask::Evaluate(const Evaluation& evaluation) {
  if (!data_.validates) return {};
  const Records own = data_.validation;
  const at::Tensor sums =
      at::full({4}, 0, at::device(model_.device()).dtype(at::kDouble));
  const int64_t batch_size = evaluation.batch_size();
  for (int64_t first = 0; first < std::ssize(own); first += batch_size) {
    if (evaluation.interrupted()) break;
    const models::PlacedBatch batch =
        Place(own.subspan(first, std::min(batch_size, std::ssize(own) - first)),
              /*key=*/0, first);
    sums.add_(models::LossSums(batch, evaluation.Forward(model_, batch)));
  }
  evaluation.Finish();
  const at::Tensor on_host = sums.cpu();
  const auto* sum = on_host.const_data_ptr<double>();
  std::array totals = {sum[0], sum[1],        sum[2],
                       sum[3], WeightOf(own), static_cast<double>(own.size())};
  SumOverRanks(job_.session(), "validation metrics", totals);

  const auto [mlm_loss, mlm_hits, order_loss, order_hits, weight, rows] =
      totals;
  const double mlm = Reciprocal(weight);
  const double order = options_.pretrain.skip_sop ? 0 : Reciprocal(rows);
  const double loss = (mlm_loss * mlm) + (order_loss * order);
  if (!std::isfinite(loss)) {
    throw std::runtime_error(
        "the validation loss is not finite: the model has diverged; train with "
        "a lower --learning_rate");
  }
  return {{"loss", loss},
          {"mlm_loss", mlm_loss * mlm},
          {"mlm_acc", mlm_hits * mlm},
          {"sop_loss", order_loss * order},
          {"sop_acc", order_hits * order},
          {"examples", rows}};
}

Metrics PretrainingTask::ScoreOnSquad(const Original& original) {
  return data_.squad->Score(model_, original);
}

std::vector<int> PretrainingTask::IdleParameters() const {
  const PretrainOptions& pretrain = options_.pretrain;
  if (!pretrain.skip_mlm && !pretrain.skip_sop) return {};
  return models::ParametersOnlyFor(model_, pretrain.skip_mlm
                                               ? models::Objective::kMaskedLm
                                               : models::Objective::kOrder);
}

}  // namespace halay::worker
