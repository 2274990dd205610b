#include "runtime/torch/unit_optimizer.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <array>
#include <cstdint>
#include <iterator>
#include <limits>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runtime/torch/collectives.h"
#include "runtime/torch/error.h"
#include "runtime/torch/row_exchange.h"
#include "runtime/torch/sum_of_squares.h"
#include "runtime/torch/unit_context.h"
#include "runtime/torch/unit_gradients.h"
#include "runtime/torch/unit_update.h"
#include "runtime/torch/unit_values.h"

namespace halay {
namespace {

// Keeps clipping from dividing by zero; PyTorch's value.
constexpr double kClipEpsilon = 1e-6;

// Without the padding, which depends on the number of ranks.
Slice UsedPart(const UnitPlan::Bucket& bucket) {
  const Slice last = bucket.members.back().slice;
  return {0, last.offset + last.count};
}

void CheckReplica(const Replica& replica, const UnitPlan& plan) {
  TORCH_CHECK(!plan.splits_state(), "only stage 0 goes on from a replica");
  bool fits = std::ssize(replica.values) == plan.size() &&
              std::ssize(replica.moments) == plan.size();
  for (int i = 0; fits && i < plan.size(); ++i) {
    const int64_t count = UsedPart(plan.bucket(i)).count;
    fits = replica.values[i].numel() == count &&
           replica.moments[i].numel() == 2 * count;
  }
  TORCH_CHECK(fits, "the replica is of another model");
}

std::unique_ptr<UnitValues> MakeValues(UnitContext& context,
                                       const Replica* replica) {
  if (replica != nullptr) CheckReplica(*replica, context.plan);
  return context.plan.splits_values() ? MakeSplitValues(context)
                                      : MakeReplicatedValues(context, replica);
}

}  // namespace

OptimizerMemory UnitOptimizer::PlanMemory(const ModelLayout& layout,
                                          const UnitOptimizerOptions& options,
                                          int ranks) {
  CheckOptions(options);
  constexpr int64_t kBytes = sizeof(float);
  const UnitPlan plan(layout, options.stage, /*rank=*/0, ranks);
  int64_t whole = 0;
  int64_t updated = 0;
  for (const UnitPlan::Bucket& bucket : plan.buckets()) {
    whole += bucket.size * kBytes;
    updated += bucket.updated.count * kBytes;
  }
  OptimizerMemory memory;
  for (const int64_t room : plan.WorkspaceSizes(options.trains)) {
    memory.workspace += room * kBytes;
  }
  (options.offload_parameters ? memory.offloaded : memory.parameters) =
      plan.splits_values() ? updated : whole;
  if (!options.trains) return memory;
  if (!plan.splits_gradients()) memory.gradients = whole;
  if (options.offload_optimizer) {
    memory.offloaded = 4 * updated;  // Values, their gradients, two moments.
    return memory;
  }
  if (plan.splits_gradients()) memory.gradients = updated;
  memory.state = 2 * updated;
  return memory;
}

UnitOptimizer::UnitOptimizer(Session& session, ModelLayout layout,
                             const UnitOptimizerOptions& options,
                             const Replica* replica)
    : context_(
          std::make_unique<UnitContext>(session, std::move(layout), options)),
      values_(MakeValues(*context_, replica)),
      gradients_(std::make_unique<UnitGradients>(*context_)),
      update_(std::make_unique<UnitUpdate>(*context_, *values_, *gradients_,
                                           replica)),
      updates_(at::zeros({}, at::device(context_->device).dtype(at::kDouble))),
      loss_scale_(options.loss_scaling, context_->device) {
  if (replica == nullptr) return;
  started_ = true;
  Restore(replica->counters);
}

UnitOptimizer::UnitOptimizer(UnitOptimizer&&) noexcept = default;
UnitOptimizer::~UnitOptimizer() = default;

void UnitOptimizer::SetValues(absl::FunctionRef<void(int)> write) {
  TORCH_CHECK(!in_step_, "values cannot be set during a step");
  const at::NoGradGuard no_grad;
  PublishAllRows();
  values_->Fill(write);
}

void UnitOptimizer::BroadcastOnce() {
  if (std::exchange(started_, true)) return;
  values_->Start();
  update_->BroadcastMoments();
}

void UnitOptimizer::PublishAllRows() {
  const std::unique_ptr<RowExchange> rows = std::move(context_->rows);
  if (rows != nullptr) values_->Publish(rows->bucket());
}

void UnitOptimizer::BeginStep(int micro_batches) {
  TORCH_CHECK(context_->options.trains, "this optimizer does not train");
  TORCH_CHECK(micro_batches > 0, "a step needs a micro-batch");
  BroadcastOnce();
  values_->KeepOnly({});
  gradients_->BeginStep(micro_batches);
  in_step_ = true;
}

bool UnitOptimizer::AnyRankEvaluates(bool this_rank) const {
  if (!context_->plan.splits_values()) return false;
  std::array ranks = {this_rank ? 1.0 : 0.0};
  SumOverRanks(context_->session, "ranks that still evaluate", ranks);
  return ranks[0] > 0;
}

void UnitOptimizer::EnterForward(int unit) {
  TORCH_CHECK(in_step_ || context_->rows == nullptr,
              "after ForeseeRows, an evaluation must follow Synchronize");
  if (!in_step_ && unit == 0) AnyRankEvaluates(/*this_rank=*/true);
  const UnitPlan& plan = context_->plan;
  values_->Need(plan.Reads({unit}), plan.ReadsAfter({unit}, in_step_));
}

void UnitOptimizer::LeaveForward(int unit) {
  values_->KeepOnly(context_->plan.ReadsAfter({unit}, in_step_));
}

void UnitOptimizer::EndEvaluation() {
  const UnitPlan& plan = context_->plan;
  while (AnyRankEvaluates(/*this_rank=*/false)) {
    for (int unit = 0; unit < plan.units(); ++unit) {
      values_->Need(plan.Reads({unit}),
                    plan.ReadsAfter({unit}, /*training=*/false));
      LeaveForward(unit);
    }
  }
}

void UnitOptimizer::EnterBackward(int unit) {
  const Visit visit = {unit, /*backward=*/true};
  const UnitPlan& plan = context_->plan;
  values_->Need(plan.Reads(visit), plan.ReadsAfter(visit, /*training=*/true));
  gradients_->Enter(unit);
}

void UnitOptimizer::GradientReady(int parameter) {
  gradients_->Ready(parameter);
}

void UnitOptimizer::LeaveBackward(int unit) {
  values_->KeepOnly(context_->plan.ReadsAfter({unit, /*backward=*/true},
                                              /*training=*/true));
  gradients_->Leave(unit);
}

bool UnitOptimizer::UsesForesight(int parameter) const {
  return RowExchange::Suits(*context_, parameter);
}

// The first call leaves the bucket to travel whole, so that both ways are
// negotiated from the first step on, and neither needs the coordinator later.
void UnitOptimizer::ForeseeRows(int parameter, std::span<const int64_t> rows) {
  TORCH_CHECK(in_step_, "rows are foreseen during the step before theirs");
  if (!UsesForesight(parameter)) return;
  if (std::exchange(rows_rehearsed_, true)) {
    next_rows_ = RowExchange::Make(*context_, parameter, rows);
  } else {
    RowExchange::Rehearse(*context_, parameter);
  }
}

void UnitOptimizer::WaitForGradients() { gradients_->WaitForAll(); }

// Returns this rank's share of the mean norm.
at::Tensor UnitOptimizer::ClipAndSendOwnGradient() {
  const double limit = context_->options.max_gradient_norm;
  const int ranks = context_->session.size();
  const at::Tensor norm = SumOfSquares(gradients_->Unsent(), context_->device)
                              .sqrt_()
                              .div_(loss_scale());
  const at::Tensor divisor = loss_scale().to(at::kDouble).mul_(ranks);
  if (limit > 0) divisor.mul_(norm.div(limit).clamp_min_(1));
  gradients_->DivideAndSend(divisor.to(at::kFloat));
  return norm.div(ranks).view({1});
}

// What is left to divide the summed gradient by; undefined for 1.
at::Tensor UnitOptimizer::GradientDivisor(const at::Tensor& norm) const {
  const UnitOptimizerOptions& options = context_->options;
  if (options.clip_locally) return {};
  at::Tensor divisor;
  if (options.max_gradient_norm > 0) {
    divisor = norm.add(kClipEpsilon)
                  .div_(options.max_gradient_norm)
                  .clamp_min_(1)
                  .to(at::kFloat)
                  .mul_(loss_scale());
  } else if (loss_scale_.is_used()) {
    divisor = loss_scale();
  } else {
    return {};
  }
  // Dividing writes the gradients back, which the host can tell is needless.
  if (context_->device.is_cpu() && divisor.item<float>() == 1) return {};
  return divisor;
}

AdamWStep UnitOptimizer::NextUpdate(double learning_rate,
                                    const at::Tensor& norm) {
  // False for a NaN too.
  const at::Tensor finite = norm.lt(std::numeric_limits<double>::infinity());
  return {.learning_rate = learning_rate,
          .number = updates_.add_(finite).to(at::kFloat),
          .gradient_divisor = GradientDivisor(norm),
          .skip = finite.logical_not().to(at::kFloat)};
}

// A GPU goes on after an aborted collective, with garbage. The abort fails the
// session first, so a call that succeeds afterwards vouches for the sums.
void UnitOptimizer::ConfirmExchange(const at::Tensor& totals) const {
  if (totals.is_cpu() || context_->session.size() == 1) return;
  totals.cpu();
  ThrowIfError(context_->session.Run(
      {.kind = CollectiveKind::kBarrier, .name = "end of the exchange"}));
}

at::Tensor UnitOptimizer::Step(double learning_rate, const at::Tensor& shares) {
  gradients_->CheckComplete();
  const bool local = context_->options.clip_locally;
  at::Tensor totals = at::cat(
      {shares, local ? ClipAndSendOwnGradient() : update_->OwnSumOfSquares()});
  context_->Sum("loss, metrics and gradient norm", totals);
  const at::Tensor norm = totals[-1];
  if (!local) norm.sqrt_().div_(loss_scale());
  gradients_->WaitForAll();
  values_->Settle();  // Peers may still read the old values.
  if (context_->options.atomic_steps) ConfirmExchange(totals);
  const AdamWStep step = NextUpdate(learning_rate, norm);
  context_->rows = std::move(next_rows_);
  update_->Apply(step);
  loss_scale_.Update(step.skip);  // Last: the step's divisor may be the scale.
  gradients_->EndStep();
  in_step_ = false;
  return totals;
}

void UnitOptimizer::Synchronize() {
  BroadcastOnce();
  PublishAllRows();
  values_->Settle();
}

void UnitOptimizer::Gather(int parameter) {
  TORCH_CHECK(!in_step_, "values cannot be gathered during a step");
  BroadcastOnce();
  PublishAllRows();
  const std::array bucket = {context_->plan.PlaceOf(parameter).bucket};
  values_->KeepOnly(bucket);
  values_->Need(bucket, {});
}

at::Tensor UnitOptimizer::WeightNorm() {
  BroadcastOnce();
  std::vector<at::Tensor> values;
  const bool alone = context_->options.atomic_steps;
  for (const StatePiece& piece : alone ? HeldState() : OwnState()) {
    values.push_back(piece.values);
  }
  const at::Tensor sum =
      SumOfSquares(values, context_->state_device).to(context_->device);
  if (!alone) context_->Sum("weight norm", sum);
  return sum.sqrt_();
}

std::vector<StatePiece> UnitOptimizer::OwnState() const {
  return update_->StateIn(&UnitPlan::Bucket::own);
}

std::vector<StatePiece> UnitOptimizer::HeldState() const {
  return update_->StateIn(&UnitPlan::Bucket::updated);
}

OptimizerCounters UnitOptimizer::counters() const {
  return {
      .updates = updates_.item<int64_t>(),
      .loss_scale = loss_scale_.is_dynamic() ? loss_scale().item<double>() : 0,
      .clean_steps = loss_scale_.clean_steps(),
      .overflows = loss_scale_.overflows()};
}

void UnitOptimizer::Restore(const OptimizerCounters& counters) {
  TORCH_CHECK(counters.updates >= 0, "there cannot have been ",
              counters.updates, " updates");
  updates_.fill_(counters.updates);
  // From 1, fp16 would lose small gradients for many windows.
  if (counters.loss_scale == 0) return;
  loss_scale_.Restore(counters.loss_scale, counters.clean_steps,
                      counters.overflows);
}

Replica UnitOptimizer::replica() const {
  const UnitPlan& plan = context_->plan;
  TORCH_CHECK(!plan.splits_state() && context_->options.trains,
              "only training at stage 0 keeps a whole replica");
  Replica replica = {.counters = counters()};
  for (int i = 0; i < plan.size(); ++i) {
    const Slice used = UsedPart(plan.bucket(i));
    replica.values.push_back(Cut(values_->Updated(i), used));
    replica.moments.push_back(Cut(update_->moments(i), used));
  }
  return replica;
}

int UnitOptimizer::stage() const { return context_->options.stage; }

OptimizerMemory UnitOptimizer::memory() const {
  OptimizerMemory memory = {.workspace = context_->workspace.bytes()};
  values_->AddMemory(memory);
  gradients_->AddMemory(memory);
  update_->AddMemory(memory);
  return memory;
}

}  // namespace halay
