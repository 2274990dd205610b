#include "worker/budget/forecast.h"

#include <algorithm>
#include <cstdint>

#include "runtime/torch/unit_optimizer.h"
#include "worker/optimizer_setup.h"

namespace halay::worker {
namespace {

// What the first step adds on the host: the kernels' code and their scratch
// memory, the runtime's staging blocks and the reports.
constexpr int64_t kFirstStep = 24 * kMebibyte;
// Of the activations: the holes that an allocator leaves between them.
constexpr double kHostHoles = 0.05;
constexpr double kGpuHoles = 0.25;
// Typical, and not derived. It varies with the links between the GPUs.
constexpr int64_t kNcclBuffers = 500 * kMebibyte;

int64_t ShareOf(int64_t bytes, double share) {
  return static_cast<int64_t>(static_cast<double>(bytes) * share);
}

}  // namespace

Forecast::Forecast(const Device& device, const Options& options,
                   const models::Model& model, const Task& task, Basis basis)
    : device_(device),
      options_(options),
      model_(model),
      task_(task),
      basis_(basis) {
  if (options.training.squad_frequency > 0) {
    squad_copy_ = device.NewModel(model.config(), models::Head::kSpan);
  }
}

const TrainingShapes& Forecast::TrainingShapesOf(int micro_batches) {
  const auto [known, is_new] = training_shapes_.try_emplace(micro_batches);
  if (is_new && basis_.trains) {
    known->second = task_.LargestTrainingBatch(micro_batches, basis_.ranks);
  }
  return known->second;
}

void Forecast::AddState(const models::Model& model, const MemoryPlan& plan,
                        MemoryRows& rows) const {
  const TrainingOptions training =
      plan.Applied(options_.training, basis_.ranks);
  UnitOptimizerOptions optimizer = OptimizerOf(device_, training);
  optimizer.trains = basis_.trains;
  const OptimizerMemory state = UnitOptimizer::PlanMemory(
      LayoutOf(model, training), optimizer, basis_.ranks);
  rows.parameters += state.parameters;
  rows.gradients += state.gradients;
  rows.optimizer += state.state;
  rows.communication += state.workspace;
  rows.host += state.offloaded;
}

int64_t Forecast::ActivationsOf(const MemoryPlan& plan) {
  const auto bytes = [&](models::Head head, const models::BatchShape& batch,
                         bool trains) {
    return models::ActivationBytes(model_.config(), head, batch,
                                   {.training = trains,
                                    .recomputes = plan.recomputes,
                                    .half = device_.computes_in_half(),
                                    .on_gpu = device_.plans_for_gpu(),
                                    .fused_kernels = options_.fused_kernels});
  };
  constexpr models::Head kSpan = models::Head::kSpan;
  const int64_t size = plan.eval_batch_size;
  const auto [evaluation, is_new] = evaluation_bytes_.try_emplace(size);
  if (is_new) {
    evaluation->second =
        std::max(bytes(model_.head(),
                       task_.LargestEvaluationBatch(size, basis_.ranks), false),
                 bytes(kSpan, task_.LargestSquadBatch(size), false));
  }
  const TrainingShapes& training = TrainingShapesOf(plan.micro_batches);
  return std::max({bytes(model_.head(), training.own, true),
                   bytes(kSpan, training.squad, true), evaluation->second});
}

MemoryRows Forecast::RowsOf(const MemoryPlan& plan) {
  MemoryRows rows = {.on_gpu = device_.plans_for_gpu(),
                     .activations = ActivationsOf(plan),
                     .host = basis_.held + kFirstStep};
  AddState(model_, plan, rows);
  if (squad_copy_ != nullptr) AddState(*squad_copy_, plan, rows);
  if (rows.on_gpu) {
    rows.cuda_context = kCudaContext;
    rows.nccl_buffers = basis_.ranks > 1 ? kNcclBuffers : 0;
    rows.allocator_reserve = ShareOf(rows.activations, kGpuHoles);
    return rows;
  }
  rows.rest = rows.host + ShareOf(rows.activations, kHostHoles);
  rows.host = rows.total();
  return rows;
}

}  // namespace halay::worker
