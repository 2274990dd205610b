#include "runtime/torch/unit_update.h"

#include <ATen/ops/zeros.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/torch/collectives.h"
#include "runtime/torch/sum_of_squares.h"

namespace halay {

UnitUpdate::UnitUpdate(UnitContext& context, UnitValues& values,
                       UnitGradients& gradients, const Replica* replica)
    : context_(context),
      plan_(context.plan),
      values_(values),
      gradients_(gradients) {
  const UnitOptimizerOptions& options = context.options;
  if (!options.trains) return;
  for (int i = 0; i < plan_.size(); ++i) {
    moments_.push_back(
        replica != nullptr
            ? replica->moments[i]
            : at::zeros({2, plan_.bucket(i).updated.count},
                        at::device(context.state_device).dtype(at::kFloat)));
  }
  if (!options.lamb) return;
  int ratios = 0;
  for (const ModelLayout::Parameter& parameter : context.layout.parameters) {
    first_ratios_.push_back(ratios);
    if (parameter.decays) ratios += parameter.parts;
  }
  lamb_ =
      Lamb::Make(context.state_device.is_cpu() ? Lamb::Kernels::kHost
                                               : Lamb::Kernels::kMultiTensor,
                 options.adamw, ratios, options.trust_limits);
}

void UnitUpdate::BroadcastMoments() {
  if (plan_.splits_state() || moments_.empty()) return;
  std::vector<Handle> handles;
  handles.reserve(moments_.size());
  for (int i = 0; i < plan_.size(); ++i) {
    handles.push_back(context_.Submit(
        CollectiveKind::kBroadcast,
        "first moments from " + plan_.bucket(i).name, moments_[i]));
  }
  for (Handle& handle : handles) WaitOn(context_.state_device, handle);
}

at::Tensor UnitUpdate::Piece(int bucket, const at::Tensor& updated,
                             Slice slice) const {
  return Cut(updated,
             {slice.offset - plan_.bucket(bucket).updated.offset, slice.count});
}

// Each rank takes its own slice at stage 0 too: it is less work, and the stages
// then agree to the last bit.
at::Tensor UnitUpdate::OwnSumOfSquares() {
  const c10::Device device = context_.state_device;
  const at::Tensor sum = at::zeros({1}, at::device(device).dtype(at::kDouble));
  std::vector<at::Tensor> pieces;
  // In the order in which backward sent them.
  for (int i = plan_.size() - 1; i >= 0; --i) {
    const at::Tensor gradients = gradients_.Sum(i);
    for (const Segment& segment : plan_.bucket(i).Within(plan_.bucket(i).own)) {
      pieces.push_back(Piece(i, gradients, segment.slice));
    }
    // The host works while later buckets travel. A GPU needs many pieces at
    // once to be kept busy.
    if (device.is_cpu() || i == 0) {
      sum.add_(SumOfSquares(std::exchange(pieces, {}), device));
    }
  }
  return sum.to(context_.device);
}

// On the host each bucket's values travel while the next are updated. A GPU
// needs many pieces at once to be kept busy.
std::vector<std::vector<int>> UnitUpdate::Groups() const {
  std::vector<std::vector<int>> groups;
  for (int i = 0; i < plan_.size(); ++i) {
    if (i == 0 || context_.state_device.is_cpu()) groups.emplace_back();
    groups.back().push_back(i);
  }
  return groups;
}

void UnitUpdate::Apply(AdamWStep step) {
  for (at::Tensor* scalar :
       {&step.number, &step.gradient_divisor, &step.skip}) {
    if (scalar->defined()) *scalar = scalar->to(context_.state_device);
  }
  if (lamb_ != nullptr) {
    ApplyLamb(step);
  } else {
    ApplyAdamW(step);
  }
}

void UnitUpdate::ApplyAdamW(const AdamWStep& step) {
  AdamWOptions without_decay = context_.options.adamw;
  without_decay.weight_decay = 0;
  for (const std::vector<int>& group : Groups()) {
    AdamWBatch decaying(context_.options.adamw);
    AdamWBatch others(without_decay);
    for (const int i : group) {
      const at::Tensor gradients = gradients_.Sum(i);
      for (const auto& [parameter, slice] :
           plan_.bucket(i).Within(plan_.bucket(i).updated)) {
        (context_.layout.parameters[parameter].decays ? decaying : others)
            .Add(Piece(i, values_.Updated(i), slice),
                 Piece(i, gradients, slice), Piece(i, moments_[i], slice));
      }
    }
    decaying.Apply(step);
    others.Apply(step);
    for (const int i : group) values_.Publish(i);
  }
}

// As with the gradient's norm, a rank measures its own slice at every stage.
// In an atomic step it measures everything: the moments have changed by the
// time that the ranks would sum their norms.
void UnitUpdate::AddLambPieces(int index,
                               std::vector<LambPiece>& pieces) const {
  const UnitPlan::Bucket& bucket = plan_.bucket(index);
  const at::Tensor gradients = gradients_.Sum(index);
  const auto add = [&](Slice slice, int ratio, bool measured) {
    slice = Overlap(slice, bucket.updated);
    if (slice.count == 0) return;
    pieces.push_back({.values = Piece(index, values_.Updated(index), slice),
                      .gradients = Piece(index, gradients, slice),
                      .moments = Piece(index, moments_[index], slice),
                      .ratio = ratio,
                      .measured = measured});
  };
  const Slice own = context_.options.atomic_steps ? bucket.updated : bucket.own;
  const int64_t own_end = own.offset + own.count;
  const Slice before = {0, own.offset};
  const Slice after = {own_end, bucket.size - own_end};
  for (const auto& [member, whole] : bucket.members) {
    const ModelLayout::Parameter& parameter =
        context_.layout.parameters[member];
    if (!parameter.decays) {
      add(whole, LambPiece::kExempt, /*measured=*/false);
      continue;
    }
    const int64_t count = whole.count / parameter.parts;
    for (int i = 0; i < parameter.parts; ++i) {
      const Slice part = {whole.offset + (i * count), count};
      const int ratio = first_ratios_[member] + i;
      add(Overlap(part, before), ratio, /*measured=*/false);
      add(Overlap(part, own), ratio, /*measured=*/true);
      add(Overlap(part, after), ratio, /*measured=*/false);
    }
  }
}

void UnitUpdate::ApplyLamb(const AdamWStep& step) {
  std::vector<LambPiece> pieces;
  for (int i = 0; i < plan_.size(); ++i) AddLambPieces(i, pieces);
  const at::Tensor squares = lamb_->FindDirections(pieces, step);
  if (squares.numel() > 0 && !context_.options.atomic_steps) {
    context_.Sum("norms for the trust ratios", squares);
  }
  for (const std::vector<int>& group : Groups()) {
    pieces.clear();
    for (const int i : group) AddLambPieces(i, pieces);
    lamb_->Move(pieces, step, squares);
    for (const int i : group) values_.Publish(i);
  }
}

std::vector<StatePiece> UnitUpdate::StateIn(
    Slice UnitPlan::Bucket::* part) const {
  TORCH_CHECK(context_.options.trains, "this optimizer keeps no state");
  std::vector<StatePiece> pieces;
  for (int i = 0; i < plan_.size(); ++i) {
    const UnitPlan::Bucket& bucket = plan_.bucket(i);
    for (const auto& [parameter, slice] : bucket.Within(bucket.*part)) {
      const at::Tensor moments = Piece(i, moments_[i], slice);
      pieces.push_back(
          {.parameter = parameter,
           .offset = slice.offset - plan_.PlaceOf(parameter).offset,
           .values = Piece(i, values_.Updated(i), slice),
           .means = moments[0],
           .mean_squares = moments[1]});
    }
  }
  return pieces;
}

void UnitUpdate::AddMemory(OptimizerMemory& memory) const {
  for (const at::Tensor& moments : moments_) {
    (context_.options.offload_optimizer ? memory.offloaded : memory.state) +=
        BytesOf(moments);
  }
}

}  // namespace halay
