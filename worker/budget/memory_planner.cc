#include "worker/budget/memory_planner.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <iostream>
#include <iterator>
#include <limits>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "models/input_error.h"
#include "models/kernels/gpu.h"
#include "runtime/rounding.h"
#include "runtime/torch/error.h"
#include "worker/budget/available_memory.h"
#include "worker/memory.h"

namespace halay::worker {
namespace {

constexpr int64_t kUnknown = std::numeric_limits<int64_t>::max();

bool IsFailedAllocation(const std::exception& error) {
  if (const auto* failure = dynamic_cast<const CollectiveError*>(&error)) {
    return failure->code() == absl::StatusCode::kResourceExhausted;
  }
  // LibTorch has an error of its own only for a GPU's memory.
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
         dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         (dynamic_cast<const c10::Error*>(&error) != nullptr &&
          (absl::StrContains(error.what(), "can't allocate memory") ||
           absl::StrContains(error.what(), "out of memory") ||
           absl::StrContains(error.what(), "CUBLAS_STATUS_ALLOC_FAILED")));
}

// Both in all, with what this rank holds already.
int64_t AvailableOnHost(const Job& job, int64_t held) {
  const std::optional<int64_t> more =
      AvailableHostMemory(job.session().local_size());
  return more ? held + *more : kUnknown;
}

int64_t AvailableOnGpu(const Device& device) {
  if (!device.is_gpu()) return kUnknown;
  // What was in use beyond a context belongs to other processes.
  return models::MemoryOfGpu(device.get()).free +
         std::min(device.context_bytes(), kCudaContext);
}

std::optional<int64_t> IfKnown(int64_t bytes) {
  return bytes == kUnknown ? std::nullopt : std::optional(bytes);
}

}  // namespace

MemoryPlanner::Survey MemoryPlanner::SurveyRanks(
    const Job& job, std::optional<MemoryRoom>& room) {
  if (!room) {
    const int64_t held = HeldMemory();
    room = {held, AvailableOnHost(job, held), AvailableOnGpu(job.device())};
  }
  std::array least = {-room->held, room->on_host, room->on_gpu};
  ThrowIfError(job.session().Run({.kind = CollectiveKind::kAllreduce,
                                  .name = "memory held and available",
                                  .type = DataType::kInt64,
                                  .shape = {std::ssize(least)},
                                  .input = least.data(),
                                  .output = least.data(),
                                  .reduce = ReduceOp::kMin}));
  const auto [negated_held, on_host, on_gpu] = least;
  return {.held = -negated_held,
          .available = IfKnown(job.device().plans_for_gpu() ? on_gpu : on_host),
          .available_on_host = IfKnown(on_host)};
}

MemoryPlanner::MemoryPlanner(const Job& job, const Options& options,
                             const models::Model& model, const Task& task,
                             bool trains, std::optional<MemoryRoom>& room)
    : job_(job),
      options_(options),
      ranks_(options.Ranks(job.size())),
      rows_(trains ? DivideUp(options.training.GlobalBatch(ranks_), ranks_)
                   : 0),
      survey_(SurveyRanks(job, room)),
      forecast_(job.device(), options, model, task,
                {.ranks = ranks_, .trains = trains, .held = survey_.held}),
      asked_(MemoryPlan::Of(options)) {
  if (asked_.offload != Offload::kNone && !job.device().plans_for_gpu()) {
    job.Say("this job runs on the CPU, so there is nothing to offload");
    asked_.offload = Offload::kNone;
  }
  plan_ = asked_;
  if (options.memory.budget_bytes) {
    FitBudget(*options.memory.budget_bytes);
  } else if (job.device().is_gpu() && survey_.available) {
    FitBudget(*survey_.available);
  }
  predicted_ = forecast_.RowsOf(plan_);
  // A dry run may ask about another machine.
  if (ranks_ == job.size() && predicted_.on_gpu == job.device().is_gpu()) {
    WarnOfShortage();
  }
}

// The kernel would end the job without a word. It may have swap, though.
void MemoryPlanner::WarnOfShortage() {
  const int64_t available = survey_.available_on_host.value_or(kUnknown);
  if (predicted_.host <= available) return;
  job_.Say(absl::StrCat("warning: each rank needs about ",
                        DescribeBytes(predicted_.host),
                        predicted_.on_gpu ? " on the host" : "",
                        ", and can have ", DescribeBytes(available),
                        predicted_.on_gpu ? "" : "; " + Advice(available)));
}

PlanLimits MemoryPlanner::Limits(bool keeps_choices) {
  // Its result depends on the micro-batches, and it needs whole gradients.
  const bool clips_locally = options_.training.clipping == Clipping::kLocal;
  const MemoryOptions& memory = options_.memory;
  return {
      .rows = rows_,
      .tokens = forecast_.TrainingShapesOf(asked_.micro_batches).own.tokens *
                asked_.micro_batches,
      .on_gpu = job_.device().plans_for_gpu(),
      .keeps_stage = keeps_choices && memory.stage_is_chosen,
      .keeps_recomputation = keeps_choices && memory.recomputation_is_chosen,
      .keeps_micro_batches = clips_locally,
      .highest_stage = clips_locally ? 1 : 3};
}

PlanChoice MemoryPlanner::Choose(int64_t budget, bool keeps_choices) {
  return ChoosePlan(
      asked_, Limits(keeps_choices), budget,
      [&](const MemoryPlan& plan) { return forecast_.RowsOf(plan).total(); });
}

void MemoryPlanner::FitBudget(int64_t budget) {
  const bool given = options_.memory.budget_bytes.has_value();
  const std::string limit = absl::StrCat(
      given ? "the budget of " : "the GPU's free ", DescribeBytes(budget));
  const auto [plan, bytes] = Choose(budget, /*keeps_choices=*/true);
  if (bytes > budget) {
    const PlanChoice freely = Choose(budget, /*keeps_choices=*/false);
    throw models::InputError(absl::StrCat(
        "nothing fits ", limit, ": each rank needs at least ",
        DescribeBytes(bytes), " (", DescribePlan(plan, rows_), "; in MiB, ",
        MemoryLine(forecast_.RowsOf(plan)), "); ",
        freely.bytes <= budget
            ? "it would fit with " + DescribePlan(freely.plan, rows_)
            : "use more ranks, a smaller model or a shorter --max_seq_length",
        given ? "" : ". To try anyway, give a larger --memory_budget"));
  }
  plan_ = plan;
  if (!given && plan == asked_) return;
  job_.Say(absl::StrCat("for ", limit, ": ", DescribePlan(plan, rows_),
                        "; predicted ", DescribeBytes(bytes)));
}

std::string MemoryPlanner::Advice(int64_t budget) {
  const PlanChoice choice = Choose(budget, /*keeps_choices=*/false);
  if (choice.plan == plan_) {
    return "no flag needs less; use more ranks, a smaller model or a shorter "
           "--max_seq_length";
  }
  // A recipe or a config fixes the batch in a way that flags would undo.
  const bool fixed = options_.training.global_batch_size.has_value() ||
                     options_.training.deepspeed != nullptr;
  const std::optional<std::string> flags =
      fixed ? std::nullopt : FlagsFor(choice.plan, asked_, rows_);
  return absl::StrCat(choice.bytes <= budget ? "it should fit, in "
                                             : "the least it can need is ",
                      DescribeBytes(choice.bytes), ", with ",
                      flags ? *flags : BudgetFor(choice));
}

// With whatever a budget would leave as the user has chosen it.
std::string MemoryPlanner::BudgetFor(const PlanChoice& choice) const {
  const auto& [plan, bytes] = choice;
  // What the program holds differs a little from run to run.
  std::string text =
      absl::StrCat(DescribePlan(plan, rows_), ": --memory_budget ",
                   DescribeBytes(bytes + (bytes / 32)));
  if (options_.memory.recomputation_is_chosen &&
      plan.recomputes != asked_.recomputes) {
    absl::StrAppend(&text, " --gradient_checkpointing");
  }
  if (options_.memory.stage_is_chosen && plan.stage != asked_.stage) {
    absl::StrAppend(
        &text, " --zero_stage ", plan.stage,
        options_.training.deepspeed == nullptr
            ? ""
            : ", and the same zero_optimization.stage in the config");
  }
  return text;
}

std::string MemoryPlanner::Heading() const {
  return absl::StrCat("Predicted peak of each rank's ",
                      predicted_.on_gpu ? "GPU " : "", "memory, in MiB (ranks ",
                      ranks_, ", ", DescribePlan(plan_, rows_), "):\n");
}

void MemoryPlanner::Print() const {
  if (job_.leads()) std::cout << Heading() << MemoryTable(predicted_);
}

void MemoryPlanner::ExplainIfOutOfMemory(const std::exception& error) {
  if (!IsFailedAllocation(error)) return;
  std::cerr << Heading() + MemoryTable(predicted_) << std::flush;
  // Either the limit is known, or it is below a prediction that was too low.
  const int64_t limit =
      std::min(survey_.available.value_or(kUnknown), predicted_.total());
  const auto* on_gpu = dynamic_cast<const c10::OutOfMemoryError*>(&error);
  throw std::runtime_error(absl::StrCat(
      on_gpu != nullptr ? OutOfGpuMemory(on_gpu->what_without_backtrace())
                        : "out of memory",
      "; ", Advice(limit - (limit / 10))));
}

}  // namespace halay::worker
