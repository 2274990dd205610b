#include "worker/budget/plan_choice.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/rounding.h"

namespace halay::worker {
namespace {

// About the time of a step, in that of one token's forward and backward pass.
// It only has to put plans in order.
double CostOf(const MemoryPlan& plan, const PlanLimits& limits) {
  // Every pass reads the weights, from stage 2 on sends the gradients, and at
  // stage 3 gathers twice.
  constexpr std::array<double, 4> kPass = {33, 32, 64, 128};
  constexpr double kRecomputation = 4.0 / 3;
  // A GPU multiplies so much faster, compared to how it moves memory.
  constexpr double kGpuAdvantage = 16;
  constexpr std::array<double, 3> kOffload = {0, 4096, 6144};
  const double moving = (kPass.at(plan.stage) * plan.micro_batches) +
                        kOffload.at(static_cast<size_t>(plan.offload));
  return (static_cast<double>(limits.tokens) *
          (plan.recomputes ? kRecomputation : 1)) +
         (moving * (limits.on_gpu ? kGpuAdvantage : 1));
}

// Each at least halves the last, down to one row; and each divisor of the rows,
// which flags can ask for.
std::vector<int> MicroBatchCounts(int asked, const PlanLimits& limits) {
  std::vector<int> counts = {asked};
  if (limits.keeps_micro_batches) return counts;
  for (int64_t count = asked + 1; count <= limits.rows; ++count) {
    if (limits.rows % count == 0 || count >= int64_t{2} * counts.back()) {
      counts.push_back(static_cast<int>(count));
    }
  }
  return counts;
}

// None needs more than `asked` by any one setting. The fastest come first.
std::vector<MemoryPlan> Candidates(const MemoryPlan& asked,
                                   const PlanLimits& limits) {
  std::vector<MemoryPlan> plans = {asked};
  const auto vary = [&](const auto& change) {
    for (MemoryPlan plan : std::vector(plans)) {
      while (change(plan)) plans.push_back(plan);
    }
  };
  vary([&](MemoryPlan& plan) {
    return !limits.keeps_stage && ++plan.stage <= limits.highest_stage;
  });
  vary([&](MemoryPlan& plan) {
    if (!limits.on_gpu || plan.offload == Offload::kParameters) return false;
    const bool first = plan.offload == Offload::kNone;
    plan.offload = first ? Offload::kOptimizer : Offload::kParameters;
    return plan.stage >= (first ? 1 : 3);
  });
  vary([&](MemoryPlan& plan) {
    if (limits.keeps_recomputation || limits.rows == 0 || plan.recomputes) {
      return false;
    }
    plan.recomputes = true;
    return true;
  });
  const std::vector<int> counts = MicroBatchCounts(asked.micro_batches, limits);
  vary([&](MemoryPlan& plan) {
    const auto next = std::ranges::upper_bound(counts, plan.micro_batches);
    if (next == counts.end()) return false;
    plan.micro_batches = *next;
    return true;
  });
  std::ranges::stable_sort(
      plans.begin() + 1, plans.end(), {},
      [&](const MemoryPlan& plan) { return CostOf(plan, limits); });
  return plans;
}

const char* NameOf(Offload offload) {
  return offload == Offload::kOptimizer ? "optimizer" : "parameters";
}

}  // namespace

MemoryPlan MemoryPlan::Of(const Options& options) {
  const TrainingOptions& training = options.training;
  return {.stage = training.zero_stage,
          .recomputes = training.recomputes,
          .offload = training.offload,
          .micro_batches = training.micro_batches,
          .eval_batch_size = options.eval_batch_size};
}

TrainingOptions MemoryPlan::Applied(TrainingOptions training, int ranks) const {
  training.zero_stage = stage;
  training.recomputes = recomputes;
  training.offload = offload;
  if (micro_batches == training.micro_batches) return training;
  training.global_batch_size = training.GlobalBatch(ranks);
  training.micro_batches = micro_batches;
  training.batch_size =
      DivideUp(*training.global_batch_size, int64_t{micro_batches} * ranks);
  return training;
}

PlanChoice ChoosePlan(const MemoryPlan& asked, const PlanLimits& limits,
                      int64_t budget,
                      absl::FunctionRef<int64_t(const MemoryPlan&)> bytes_of) {
  PlanChoice least = {asked, bytes_of(asked)};
  if (least.bytes <= budget) return least;
  for (MemoryPlan plan : Candidates(asked, limits)) {
    // Smaller batches cost evaluation little, so they are tried for every plan.
    for (; plan.eval_batch_size > 0; plan.eval_batch_size /= 2) {
      const int64_t bytes = bytes_of(plan);
      if (bytes <= budget) return {plan, bytes};
      if (bytes < least.bytes) least = {plan, bytes};
    }
  }
  return least;
}

std::string DescribePlan(const MemoryPlan& plan, int64_t rows) {
  std::string text = absl::StrCat("stage ", plan.stage);
  if (rows > 0) {
    absl::StrAppend(&text, ", micro-batch ", DivideUp(rows, plan.micro_batches),
                    ", accumulation ", plan.micro_batches,
                    plan.recomputes ? ", recomputation" : ", no recomputation");
  }
  if (plan.offload != Offload::kNone) {
    absl::StrAppend(&text, ", ", NameOf(plan.offload), " offloaded");
  }
  return absl::StrCat(text, ", evaluation batch ", plan.eval_batch_size);
}

std::optional<std::string> FlagsFor(const MemoryPlan& plan,
                                    const MemoryPlan& asked, int64_t rows) {
  std::vector<std::string> flags;
  if (plan.stage != asked.stage) {
    flags.push_back(absl::StrCat("--zero_stage ", plan.stage));
  }
  if (plan.recomputes != asked.recomputes) {
    flags.emplace_back("--gradient_checkpointing");
  }
  if (plan.offload != asked.offload) {
    flags.push_back(absl::StrCat("--offload ", NameOf(plan.offload)));
  }
  if (plan.micro_batches != asked.micro_batches) {
    if (rows % plan.micro_batches != 0) return std::nullopt;
    flags.push_back(
        absl::StrCat("--train_batch_size ", rows / plan.micro_batches,
                     " --gradient_accumulation_steps ", plan.micro_batches));
  }
  if (plan.eval_batch_size != asked.eval_batch_size) {
    flags.push_back(absl::StrCat("--eval_batch_size ", plan.eval_batch_size));
  }
  return absl::StrJoin(flags, " ");
}

}  // namespace halay::worker
