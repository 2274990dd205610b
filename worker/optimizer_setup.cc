#include "worker/optimizer_setup.h"

#include <optional>
#include <vector>

#include "worker/deepspeed/rules.h"

namespace halay::worker {
namespace {

std::vector<int> IndicesOf(const std::vector<models::Parameter*>& parameters) {
  std::vector<int> indices;
  indices.reserve(parameters.size());
  for (const models::Parameter* parameter : parameters) {
    indices.push_back(parameter->index);
  }
  return indices;
}

// Null where the optimizer is the command's own.
const DeepSpeedRules::Optimizer* ConfiguredOptimizer(
    const TrainingOptions& options) {
  if (!options.deepspeed) return nullptr;
  const auto& optimizer = options.deepspeed->optimizer;
  return optimizer ? &*optimizer : nullptr;
}

}  // namespace

ModelLayout LayoutOf(const models::Model& model, const TrainingOptions& options,
                     const std::vector<int>& idle) {
  const bool decays_all = ConfiguredOptimizer(options) != nullptr;
  ModelLayout layout;
  for (const models::Parameter& parameter : model.parameters()) {
    layout.parameters.push_back(
        {.name = parameter.names.front(),
         .value = parameter.value,
         .decays =
             decays_all || parameter.role == models::Parameter::Role::kWeight,
         .parts = static_cast<int>(parameter.names.size())});
  }
  for (const int parameter : idle) layout.parameters[parameter].decays = false;
  for (const auto& unit : model.units()) {
    layout.units.push_back(IndicesOf(unit->parameters()));
    layout.unread_in_backward.push_back(IndicesOf(unit->tables()));
  }
  return layout;
}

std::optional<LossScaling> ScalingOf(const Device& device,
                                     const TrainingOptions& options) {
  if (!device.scales_loss()) return std::nullopt;
  LossScaling scaling = {.initial = options.initial_loss_scale,
                         .window = options.loss_scale_window};
  if (!options.deepspeed) return scaling;
  const DeepSpeedRules::Scaler& scaler = options.deepspeed->scaler;
  scaling.hysteresis = scaler.hysteresis;
  scaling.forgives_at_once = scaler.forgives_at_once;
  scaling.minimum = scaler.minimum;
  scaling.fixed = scaler.fixed;
  scaling.counts_late = true;
  return scaling;
}

UnitOptimizerOptions OptimizerOf(const Device& device,
                                 const TrainingOptions& options) {
  const Offload offload =
      device.plans_for_gpu() ? options.offload : Offload::kNone;
  UnitOptimizerOptions result = {
      .stage = options.zero_stage,
      .adamw = {.beta1 = options.beta1,
                .beta2 = options.beta2,
                .epsilon = options.epsilon,
                .weight_decay = options.weight_decay},
      .lamb = options.optimizer == OptimizerKind::kLamb,
      .max_gradient_norm = options.max_gradient_norm,
      .clip_locally = options.clipping == Clipping::kLocal,
      .loss_scaling = ScalingOf(device, options),
      .compression = options.compression.value_or(Compression::kNone),
      .keep_values = false,
      .offload_optimizer = offload != Offload::kNone,
      .offload_parameters = offload == Offload::kParameters,
      // A forecast asks about other stages too.
      .atomic_steps = options.atomic_steps && options.zero_stage == 0};
  if (const auto* configured = ConfiguredOptimizer(options)) {
    result.adamw.decoupled = configured->decoupled;
    result.adamw.corrects_bias = configured->corrects_bias;
    if (result.lamb) {
      result.trust_limits = {configured->least_trust, configured->most_trust};
    }
  }
  return result;
}

}  // namespace halay::worker
