// Everything that a run tells besides its console and its model.

#ifndef HALAY_WORKER_REPORT_REPORTER_H_
#define HALAY_WORKER_REPORT_REPORTER_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "worker/metrics.h"
#include "worker/options.h"
#include "worker/rank_report.h"

namespace halay::worker {

struct ReportPlan {
  std::string task;
  std::string run_name;  // May be empty.
  std::vector<Setting> flags;
  // Steps that were done before this start. What the files say of those stays,
  // and what they say of later ones goes.
  int64_t resumed_step = 0;
  // For metrics.jsonl, summary.json, the two *_results.txt and report.html.
  std::filesystem::path results;
  std::vector<std::filesystem::path> tensorboard;
  std::optional<std::string> wandb_project;  // Empty for the client's choice.
  // Takes warnings, as Job::Say does. Without it they go to standard error.
  std::function<void(std::string_view)> warn;
};

struct StepReport {
  int64_t step = 0;  // From 1.
  // The task's, which include "loss" and "samples"; then "learning_rate",
  // "grad_norm", "loss_scale", "seconds", and perhaps "epoch", "weight_norm"
  // and "skipped". A skipped step has no "grad_norm".
  Metrics train;
  // Whether --log_frequency chose it. metrics.jsonl gets every step.
  bool logged = false;
  Metrics eval;
  Metrics squad;
  // Under --log_examples: MetricShares::examples, by rank.
  std::vector<std::vector<int64_t>> examples;
};

struct RunSummary {
  int64_t steps = 0;
  double samples_per_second = 0;
  Metrics train;  // Empty if nothing was trained.
  Metrics eval;
  Metrics squad;
  std::vector<RankReport> ranks;
  int64_t coordinator_negotiations = 0;
  MemoryRows predicted_memory;
  std::vector<Straggler> stragglers;
  // Only an elastic job counts them. The rest is then of its last group.
  std::optional<int64_t> regroupings;
};

// For rank 0 only. Failures to write throw std::system_error.
class Reporter {
 public:
  // Changes no earlier result yet. Throws models::InputError if the folders
  // cannot be written, or Weights & Biases is wanted and does not start.
  static std::unique_ptr<Reporter> Open(ReportPlan plan);

  // Without Finish the run failed or was stopped; what was logged is kept.
  virtual ~Reporter() = default;

  virtual void LogStep(const StepReport& report) = 0;
  virtual void Finish(const RunSummary& summary) = 0;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_REPORT_REPORTER_H_
