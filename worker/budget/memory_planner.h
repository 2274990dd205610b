#ifndef HALAY_WORKER_BUDGET_MEMORY_PLANNER_H_
#define HALAY_WORKER_BUDGET_MEMORY_PLANNER_H_

#include <cstdint>
#include <exception>
#include <optional>
#include <string>

#include "models/model.h"
#include "worker/budget/forecast.h"
#include "worker/budget/memory_room.h"
#include "worker/budget/memory_rows.h"
#include "worker/budget/plan_choice.h"
#include "worker/job.h"
#include "worker/options.h"
#include "worker/task.h"

namespace halay::worker {

// Settles how a run uses memory before it takes any, and tells the user.
class MemoryPlanner {
 public:
  // A collective; all ranks come to the same plan. Throws models::InputError if
  // nothing fits --memory_budget. The arguments must outlive it.
  // `room` is measured if it is empty.
  MemoryPlanner(const Job& job, const Options& options,
                const models::Model& model, const Task& task, bool trains,
                std::optional<MemoryRoom>& room);

  const MemoryPlan& plan() const { return plan_; }
  const MemoryRows& predicted() const { return predicted_; }

  std::string DescribeChoice() const { return DescribePlan(plan_, rows_); }

  // For --dry_run: the prediction, on rank 0's standard output.
  void Print() const;

  // If `error` is a failed allocation, prints the rows and throws an error that
  // says which flags would make the job fit.
  void ExplainIfOutOfMemory(const std::exception& error);

 private:
  // The worst over the ranks, in bytes.
  struct Survey {
    int64_t held = 0;                  // On the host.
    std::optional<int64_t> available;  // In all, where the model runs.
    std::optional<int64_t> available_on_host;
  };

  static Survey SurveyRanks(const Job& job, std::optional<MemoryRoom>& room);
  PlanLimits Limits(bool keeps_choices);
  PlanChoice Choose(int64_t budget, bool keeps_choices);
  void FitBudget(int64_t budget);
  void WarnOfShortage();
  std::string Advice(int64_t budget);
  std::string BudgetFor(const PlanChoice& choice) const;
  std::string Heading() const;

  const Job& job_;
  const Options& options_;
  const int ranks_;
  const int64_t rows_;  // Of a rank in a step; 0 without training.
  const Survey survey_;
  Forecast forecast_;
  MemoryPlan asked_;
  MemoryPlan plan_;
  MemoryRows predicted_;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_BUDGET_MEMORY_PLANNER_H_
