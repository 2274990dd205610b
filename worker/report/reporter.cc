#include "worker/report/reporter.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "models/files/file_io.h"
#include "worker/output_dir.h"
#include "worker/report/curve.h"
#include "worker/report/event_file.h"
#include "worker/report/html_report.h"
#include "worker/report/log_file.h"
#include "worker/report/result_files.h"
#include "worker/report/scalars.h"
#include "worker/report/step_log.h"
#include "worker/report/wandb_run.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWandbIdFile = "wandb_run_id.txt";

// What all steps of a run have shown, those of earlier starts too.
class History {
 public:
  explicit History(std::string task) : task_(std::move(task)) {}

  void Add(const StepReport& report) {
    StepTotals alone;
    alone.Add(report.train);
    totals_.Add(report.train);
    Draw(report.step, TrainingScalars(report.train, alone));
    Draw(report.step, EvaluationScalars(task_, report.eval, report.squad));
    last_ = report;
  }

  void Draw(int64_t step, const Metrics& scalars) {
    for (const auto& [name, value] : scalars) {
      const auto curve = std::ranges::find(curves_, name, &Curve::name);
      (curve == curves_.end() ? curves_.emplace_back(name) : *curve)
          .Add(step, value);
    }
  }

  // Makes the summary of a run's last start that of the whole run.
  void Complete(RunSummary& summary) const {
    if (last_.step == 0) return;
    if (summary.train.empty()) {
      summary.samples_per_second = totals_.samples_per_second();
    }
    const auto steps = static_cast<double>(summary.steps);
    summary.train = {{"loss", totals_.mean_loss()}};
    if (const std::optional<double> epoch = FindValue(last_.train, "epoch")) {
      summary.train.push_back(
          {"epochs", *epoch * (steps / static_cast<double>(last_.step))});
    }
    summary.train.insert(summary.train.end(),
                         {{"steps", steps},
                          {"samples", totals_.samples},
                          {"seconds", totals_.seconds},
                          {"samples_per_second", summary.samples_per_second}});
    if (last_.step != summary.steps) return;
    if (summary.eval.empty()) summary.eval = last_.eval;
    if (summary.squad.empty()) summary.squad = last_.squad;
  }

  const std::vector<Curve>& curves() const { return curves_; }
  const StepReport& last() const { return last_; }

 private:
  std::string task_;
  std::vector<Curve> curves_;
  StepTotals totals_;
  StepReport last_;
};

class FileReporter final : public Reporter {
 public:
  explicit FileReporter(ReportPlan plan)
      : plan_(std::move(plan)), history_(plan_.task) {
    if (!plan_.warn) plan_.warn = PrintLine;
    PrepareFolder(plan_.results);
    for (const fs::path& folder : plan_.tensorboard) PrepareFolder(folder);
    if (!plan_.wandb_project) return;
    std::string id;
    if (resumed()) std::ifstream(plan_.results / kWandbIdFile) >> id;
    wandb_.emplace(plan_, id);
  }

  void LogStep(const StepReport& report) override {
    if (!log_) Begin();
    log_->Add(report);
    history_.Add(report);
    unlogged_.Add(report.train);
    Metrics scalars = EvaluationScalars(plan_.task, report.eval, report.squad);
    if (report.logged) {
      std::ranges::move(
          TrainingScalars(report.train, std::exchange(unlogged_, {})),
          std::back_inserter(scalars));
    }
    Publish(report.step, scalars);
  }

  void Finish(const RunSummary& of_this_start) override {
    RunSummary summary = of_this_start;
    const bool only_resumed = resumed() && !log_;
    if (only_resumed) {
      Begin();
      AddLateScores(summary);
    }
    if (resumed() || summary.regroupings > 0) history_.Complete(summary);
    // Such a start knows nothing of where the run's time and memory went.
    if (!only_resumed || !HoldsResultsOf(plan_.results, summary)) {
      models::WriteFile(plan_.results / "report.html",
                        HtmlReport(plan_, summary, history_.curves()));
      WriteResults(plan_, summary);
    }
    if (wandb_) {
      wandb_->Finish(
          EvaluationScalars(plan_.task, summary.eval, summary.squad));
    }
  }

 private:
  bool resumed() const { return plan_.resumed_step > 0; }

  // Drops what earlier starts have logged after the resumed step.
  void Begin() {
    log_.emplace(plan_.results / "metrics.jsonl", plan_.resumed_step,
                 [&](const StepReport& report) { history_.Add(report); });
    for (const fs::path& folder : plan_.tensorboard) {
      // The plan may name one folder in two ways.
      const auto same = std::ranges::find_if(
          plan_.tensorboard,
          [&](const fs::path& other) { return fs::equivalent(folder, other); });
      if (&*same == &folder) events_.emplace_back(folder, plan_.resumed_step);
    }
    if (wandb_) {
      models::WriteFile(plan_.results / kWandbIdFile, wandb_->id() + "\n");
    } else if (!resumed()) {
      fs::remove(plan_.results / kWandbIdFile);
    }
  }

  // A run that was stopped after its last checkpoint is scored only now.
  void AddLateScores(const RunSummary& summary) {
    const StepReport& last = history_.last();
    const bool logged = last.step == summary.steps;
    const Metrics scalars = EvaluationScalars(
        plan_.task, logged && !last.eval.empty() ? Metrics() : summary.eval,
        logged && !last.squad.empty() ? Metrics() : summary.squad);
    history_.Draw(summary.steps, scalars);
    Publish(summary.steps, scalars);
  }

  void Publish(int64_t step, const Metrics& scalars) {
    if (scalars.empty()) return;
    for (EventFile& events : events_) events.Add(step, scalars);
    if (wandb_) wandb_->Add(step, scalars);
  }

  ReportPlan plan_;
  History history_;
  StepTotals unlogged_;  // The steps since the last logged one.
  std::optional<StepLog> log_;
  std::vector<EventFile> events_;
  std::optional<WandbRun> wandb_;
};

}  // namespace

std::unique_ptr<Reporter> Reporter::Open(ReportPlan plan) {
  return std::make_unique<FileReporter>(std::move(plan));
}

}  // namespace halay::worker
