#include "worker/training_run.h"

#include <algorithm>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "models/weights.h"
#include "worker/budget/memory_planner.h"
#include "worker/checkpoint/checkpoint_folder.h"
#include "worker/checkpoint/checkpoint_writer.h"
#include "worker/checkpoint/resumption.h"
#include "worker/elastic/attempts.h"
#include "worker/optimizer_setup.h"
#include "worker/output_dir.h"
#include "worker/rank_report.h"
#include "worker/trainer.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;

Setting PlanSetting(const MemoryPlanner& planner) {
  return {"memory_plan", planner.DescribeChoice()};
}

}  // namespace

TrainingRun::TrainingRun(const Job& job, const Options& options,
                         Carryover& kept)
    : job_(job), options_(options), kept_(kept), start_(job, options, kept) {
  if (options.memory.dry_run) return;
  if (job.leads() && !options.output_dir.empty()) {
    PrepareFolder(options.output_dir);
  }
  start_.Find();
  places_ = PlacesOf(options, start_.identity().name);
}

// Every rank has left the last group, and none has begun to write in this one.
void TrainingRun::ClearLeftovers() const {
  if (!start_.interrupted() || !job_.leads()) return;
  // Tidying would rename a checkpoint that was set aside, and is being read.
  const Checkpoint* resumed = start_.resumed();
  if (resumed == nullptr || resumed->folder().extension() != ".replaced") {
    TidyUp(CheckpointFolder(options_), start_.identity().name, job_.id());
  }
  RemoveTemporaries(places_.results);
}

std::unique_ptr<Reporter> TrainingRun::OpenReports(const MemoryPlanner& planner,
                                                   int64_t kept_steps) {
  if (!job_.leads()) return nullptr;
  if (!start_.identity().name.empty())
    job_.Say("run: " + start_.identity().name);
  ReportPlan plan = {.task = start_.identity().task,
                     .run_name = start_.identity().name,
                     .flags = options_.flags,
                     .resumed_step = kept_steps,
                     .results = places_.results,
                     .tensorboard = places_.tensorboard};
  plan.flags.push_back(PlanSetting(planner));
  plan.warn = [&job = job_](std::string_view line) { job.Say(line); };
  if (options_.wandb) plan.wandb_project = options_.wandb_project;
  std::unique_ptr<Reporter> reporter = Reporter::Open(std::move(plan));
  PrepareFolder(places_.log_file.parent_path());
  job_.LogTo(places_.log_file);
  return reporter;
}

void TrainingRun::FillWeights(const ModelSource& source,
                              const models::Model& model,
                              UnitOptimizer& optimizer) const {
  std::optional<models::StoredWeights> resumed;
  const models::StoredWeights* stored =
      source.weights ? &*source.weights : nullptr;
  if (start_.resumed() != nullptr && job_.leads()) {
    stored = &resumed.emplace(start_.resumed()->folder(), model.config(),
                              start_.resumed()->OpenWeights());
    stored->Check(model);
  }
  optimizer.SetValues([&](int parameter) {
    if (!job_.leads()) return;
    if (stored != nullptr) {
      stored->LoadParameter(model, parameter, options_.seed);
    } else {
      models::InitializeParameter(model, parameter, options_.seed);
    }
  });
}

void TrainingRun::WithinMemory(
    const models::Model& model, const Task& task, bool trains,
    absl::FunctionRef<void(const MemoryPlanner&)> run) const {
  MemoryPlanner planner(job_, options_, model, task, trains, kept_.room);
  if (options_.memory.dry_run) {
    planner.Print();
    return;
  }
  try {
    run(planner);
  } catch (const std::exception& error) {
    planner.ExplainIfOutOfMemory(error);
    throw;
  }
}

void TrainingRun::Complete(RunSummary& summary, const models::Model& model,
                           UnitOptimizer& optimizer,
                           const RankUsage& usage) const {
  summary.ranks = GatherRankReports(job_, model, optimizer, usage);
  summary.coordinator_negotiations =
      job_.session().stats().coordinator_negotiations;
  if (job_.session().elastic()) summary.regroupings = kept_.regroupings;
  summary.stragglers = FindStragglers(summary.ranks);
  if (!summary.stragglers.empty()) {
    job_.Say("stragglers: " + Describe(summary.stragglers));
  }
  const auto largest = std::ranges::max_element(
      summary.ranks, {},
      [](const RankReport& rank) { return rank.usage.memory.total(); });
  job_.Say(absl::StrCat("peak memory of rank ", largest - summary.ranks.begin(),
                        " in MiB: ", MemoryLine(largest->usage.memory)));
}

void TrainingRun::Train(const ModelSource& source, models::Model& model,
                        Task& task) {
  // There is nothing to save, and so few ranks may not hold a split model.
  if (job_.session().below_minimum() && !start_.from_memory() &&
      !options_.memory.dry_run) {
    if (!kept_.stop) kept_.stop.emplace();
    job_.Say(absl::StrCat("too few ranks (", job_.size(),
                          "): waiting for more after step ",
                          start_.StepsDone()));
    if (AwaitRegrouping(job_, Interruption(&*kept_.stop))) {
      throw RegroupingWanted();
    }
    throw Stopped(absl::StrCat(
        "stopped by SIGTERM after step ", start_.StepsDone(),
        start_.resumed() != nullptr
            ? "; --resume goes on from " + start_.resumed()->folder().string()
            : ""));
  }
  WithinMemory(model, task, /*trains=*/true, [&](const MemoryPlanner& planner) {
    TrainAsPlanned(source, model, task, planner);
  });
}

void TrainingRun::Evaluate(const ModelSource& source, models::Model& model,
                           Task& task) {
  start_.ForgetCheckpoint();
  WithinMemory(model, task, /*trains=*/false,
               [&](const MemoryPlanner& planner) {
                 EvaluateAsPlanned(source, model, task, planner);
               });
}

void TrainingRun::TrainAsPlanned(const ModelSource& source,
                                 models::Model& model, Task& task,
                                 const MemoryPlanner& planner) {
  std::optional<OutputDir> output;
  if (job_.leads() && !options_.output_dir.empty()) {
    output.emplace(options_.output_dir, /*saves_model=*/true,
                   options_.saved_model_dir);
  }
  const fs::path folder = CheckpointFolder(options_);
  if (job_.leads() && options_.training.checkpoint_frequency > 0) {
    PrepareFolder(folder);
  }
  start_.RecordPlan(PlanSetting(planner));
  start_.RecordHubTokenizer(source.hub_tokenizer);
  ClearLeftovers();
  start_.TakeUpProgress();
  TrainingOptions training =
      planner.plan().Applied(options_.training, job_.size());
  if (options_.command == Command::kPretrain && job_.device().is_gpu()) {
    training.compression = training.compression.value_or(Compression::kFloat16);
  }
  const Replica* replica = kept_.replica ? &*kept_.replica : nullptr;
  Trainer trainer(job_, training, model, task.IdleParameters(), replica);
  UnitOptimizer& optimizer = trainer.optimizer();
  if (start_.resumed() != nullptr) {
    RestoreOptimizer(*start_.resumed(), model, optimizer);
  }
  if (replica == nullptr) FillWeights(source, model, optimizer);

  // A rank that missed a welcome comes last in the next group.
  if (!job_.leads()) kept_.reporter.reset();
  if (!kept_.reporter) {
    // The rank that led may have died before it logged the last step.
    kept_.logged_step = start_.StepsDone() - (replica != nullptr ? 1 : 0);
    kept_.reporter = OpenReports(planner, kept_.logged_step);
  }
  const std::unique_ptr<CheckpointWriter> checkpoints = CheckpointWriter::Make(
      job_,
      {.folder = folder,
       .run = start_.identity(),
       .keep = options_.checkpoints.keep,
       .waits_for_disk = options_.memory.budget_bytes.has_value(),
       .describe_model =
           [&](const fs::path& into) {
             models::WriteConfig(model.config(), model.head(), into);
             source.SaveTokenizer(into);
           },
       .note_saved = [&](int64_t step) { kept_.saved_step = step; }},
      model, optimizer);
  if (!kept_.stop) kept_.stop.emplace();
  RunSummary summary =
      trainer.Run(task, {.steps_done = start_.StepsDone(),
                         .eval_batch_size = planner.plan().eval_batch_size,
                         .reporter = kept_.reporter.get(),
                         .checkpoints = checkpoints.get(),
                         .interruption = Interruption(&*kept_.stop),
                         .kept = &kept_});

  summary.predicted_memory = planner.predicted();
  Complete(summary, model, optimizer,
           {.seconds = trainer.seconds(),
            .memory = trainer.meter().Read(),
            .pace = trainer.pace()});
  const auto gather = [&](int parameter) { optimizer.Gather(parameter); };
  if (output) {
    const fs::path saved = output->SaveModel([&](const fs::path& into) {
      models::SaveModel(model, into, gather);
      source.SaveTokenizer(into);
    });
    job_.Say("saved " + saved.string());
  } else if (!options_.output_dir.empty()) {
    for (const models::Parameter& each : model.parameters()) gather(each.index);
  }
  if (const auto reporter = std::move(kept_.reporter))
    reporter->Finish(summary);
}

void TrainingRun::EvaluateAsPlanned(const ModelSource& source,
                                    models::Model& model, Task& task,
                                    const MemoryPlanner& planner) {
  const TrainingOptions training =
      planner.plan().Applied(options_.training, job_.size());
  UnitOptimizerOptions settings = OptimizerOf(job_.device(), training);
  settings.trains = false;
  UnitOptimizer values(job_.session(), LayoutOf(model, training), settings);
  MemoryMeter meter(job_.device(), values);
  FillWeights(source, model, values);
  ClearLeftovers();
  const std::unique_ptr<Reporter> reporter =
      OpenReports(planner, /*kept_steps=*/0);
  TimeLedger ledger(model.device());
  ledger.Enter(Phase::kEvaluation);
  RunSummary summary = {
      .eval = task.Evaluate({job_, planner.plan().eval_batch_size, &values}),
      .predicted_memory = planner.predicted()};
  job_.Say(Describe(summary.eval));
  Complete(summary, model, values,
           {.seconds = ledger.Close(), .memory = meter.Read()});
  if (reporter) reporter->Finish(summary);
}

}  // namespace halay::worker
