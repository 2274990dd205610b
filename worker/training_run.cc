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
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "models/input_error.h"
#include "models/weights.h"
#include "worker/budget/memory_planner.h"
#include "worker/checkpoint/checkpoint_folder.h"
#include "worker/checkpoint/checkpoint_writer.h"
#include "worker/checkpoint/resumption.h"
#include "worker/elastic/attempts.h"
#include "worker/optimizer_setup.h"
#include "worker/output_dir.h"
#include "worker/rank_report.h"
#include "worker/run_settings.h"
#include "worker/trainer.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;

const char* TaskName(Command command) {
  if (command == Command::kPretrain) return "pretrain";
  return command == Command::kSquad ? "squad" : "classify";
}

Setting PlanSetting(const MemoryPlanner& planner) {
  return {"memory_plan", planner.DescribeChoice()};
}

void Append(const std::vector<Setting>& more, std::vector<Setting>& settings) {
  settings.insert(settings.end(), more.begin(), more.end());
}

}  // namespace

TrainingRun::TrainingRun(const Job& job, const Options& options,
                         Carryover& kept)
    : job_(job),
      options_(options),
      kept_(kept),
      identity_{.task = TaskName(options.command),
                .name = options.run_name,
                .job = job.id()} {
  identity_.name_is_made_up =
      options.command == Command::kPretrain && options.run_name.empty();
  if (options.memory.dry_run) return;
  if (job.leads() && !options.output_dir.empty()) {
    PrepareFolder(options.output_dir);
  }
  if (job.session().elastic()) meeting_ = Meet(job, kept);
  if (meeting_.progress) {
    identity_ = meeting_.progress->run;
  } else {
    FindResumed();
    NameRun();
  }
  places_ = PlacesOf(options, identity_.name);
}

std::optional<fs::path> TrainingRun::LatestCheckpoint() const {
  if (resumed_) return resumed_->folder();
  if (!meeting_.progress) return std::nullopt;
  for (const ListedRun& run : ListRuns(CheckpointFolder(options_))) {
    if (run.identity && run.identity->began == identity_.began) {
      return run.checkpoints.front().folder;
    }
  }
  return std::nullopt;
}

int64_t TrainingRun::StepsDone() const {
  if (meeting_.progress) return meeting_.progress->last.step;
  return resumed_ ? resumed_->step() : 0;
}

std::vector<std::string> TrainingRun::Unlikeness(
    const RunIdentity& other) const {
  if (other.task != identity_.task) return {"the task was " + other.task};
  // In its own output folder a run need not be told from others, and a changed
  // flag must not make it start over.
  const bool own_folder = !options_.output_dir.empty() &&
                          CheckpointFolder(options_).parent_path() / "" ==
                              fs::path(options_.output_dir) / "";
  if (identity_.name_is_made_up ? !other.name_is_made_up && !own_folder
                                : other.name != identity_.name) {
    return {"--run_name was '" + other.name + "'"};
  }
  if (!identity_.name_is_made_up) return {};
  std::vector<Setting> settings = OriginSettings(options_);
  if (!own_folder) Append(TellingSettings(options_, job_.size()), settings);
  return Differences(other.settings, settings);
}

bool TrainingRun::IsOwn(const RunIdentity& other) const {
  return Unlikeness(other).empty();
}

std::optional<Checkpoint> TrainingRun::FindNewestOwn() const {
  std::string latest_other;
  const fs::path folder = CheckpointFolder(options_);
  std::optional<Checkpoint> found =
      FindNewestCheckpoint(job_, folder, [&](const RunIdentity& run) {
        const std::vector<std::string> unlike = Unlikeness(run);
        if (latest_other.empty()) latest_other = absl::StrJoin(unlike, "; ");
        return unlike.empty();
      });
  if (!found && options_.checkpoints.resume) {
    job_.Say(absl::StrCat("nothing to resume: ", folder.string(),
                          " has no checkpoint of this run",
                          latest_other.empty() ? "" : ". Of its latest, ",
                          latest_other));
  }
  return found;
}

std::optional<Checkpoint> TrainingRun::OpenGivenCheckpoint() const {
  const CheckpointOptions& wanted = options_.checkpoints;
  if (wanted.path.empty() || !wanted.load_optimizer_state) return std::nullopt;
  const fs::path folder = UnderPrefix(options_, wanted.path);
  // A model folder has only weights.
  if (!Checkpoint::IsOne(folder)) return std::nullopt;
  Checkpoint given = Checkpoint::OpenAsOneOf(folder, job_.rank(), job_.size());
  if (given.run().task != identity_.task) {
    throw models::InputError(absl::StrCat(
        folder.string(), " is a checkpoint of ", given.run().task,
        "; take its weights alone with --load_optimizer_state false"));
  }
  return given;
}

void TrainingRun::FindResumed() {
  if (meeting_.interrupted) {
    resumed_ = FindNewestCheckpoint(
        job_, CheckpointFolder(options_), [&](const RunIdentity& run) {
          if (meeting_.began) return run.began == *meeting_.began;
          return !run.job.empty() && run.job == job_.id();
        });
  }
  if (!resumed_ && options_.checkpoints.resume) resumed_ = FindNewestOwn();
  found_by_resume_ = resumed_.has_value();
  if (resumed_) return;
  resumed_ = OpenGivenCheckpoint();
  if (options_.checkpoints.resume || options_.run_name.empty() ||
      (resumed_ && IsOwn(resumed_->run()))) {
    return;
  }
  if (const std::optional<Checkpoint> earlier = FindNewestOwn()) {
    job_.Say(absl::StrCat(
        "starting over, which replaces this name's checkpoints step by step; "
        "add --resume to go on from ",
        earlier->folder().string()));
  }
}

void TrainingRun::NameRun() {
  // Going back to a given checkpoint begins anew, so that --resume will prefer
  // what follows to the later steps that were given up. Rank 0's clock decides.
  // A group that starts over is still the same run.
  const int64_t now = meeting_.began.value_or(absl::GetCurrentTimeNanos());
  identity_.began = found_by_resume_
                        ? resumed_->run().began
                        : std::stoll(job_.AllGatherBytes("start of the run",
                                                         absl::StrCat(now))
                                         .front());
  if (resumed_ && IsOwn(resumed_->run())) {
    identity_.name = resumed_->run().name;
    identity_.name_is_made_up = resumed_->run().name_is_made_up;
  } else if (identity_.name_is_made_up) {
    identity_.name = MakeRunName(options_, job_.full_size(),
                                 absl::FromUnixNanos(identity_.began));
  }
}

DataPlace TrainingRun::DescribeData(const std::vector<Setting>& facts) {
  if (meeting_.progress) {
    std::vector<Setting> own = OrderSettings(options_, job_.size());
    Append(facts, own);
    if (const std::vector<std::string> changes =
            Differences(identity_.settings, own);
        !changes.empty()) {
      throw models::InputError("cannot join the run: " +
                               absl::StrJoin(changes, "; "));
    }
    return meeting_.progress->data;
  }
  identity_.settings = TellingSettings(options_, job_.size());
  Append(facts, identity_.settings);
  Append(
      resumed_ ? OriginIn(resumed_->run().settings) : OriginSettings(options_),
      identity_.settings);
  if (meeting_.interrupted) {
    job_.Say(
        absl::StrCat("no rank holds the run's whole state, so it goes on from ",
                     resumed_ ? "the last checkpoint" : "its start"));
  }
  if (resumed_) data_place_ = DescribeResumedData(facts);
  return data_place_;
}

DataPlace TrainingRun::DescribeResumedData(
    const std::vector<Setting>& facts) const {
  const std::vector<Setting>& before = resumed_->run().settings;
  const std::string folder = resumed_->folder().string();
  std::vector<Setting> order = OrderSettings(options_, job_.size());
  Append(facts, order);
  const std::vector<std::string> reordered = Differences(before, order);
  if (found_by_resume_) {
    const bool has_path = !options_.checkpoints.path.empty();
    std::vector<Setting> fixed = order;
    Append(has_path ? OriginSettings(options_) : ShapeSettings(options_),
           fixed);
    if (const std::vector<std::string> changes = Differences(before, fixed);
        !changes.empty()) {
      throw models::InputError(absl::StrCat("cannot resume from ", folder, ": ",
                                            absl::StrJoin(changes, "; ")));
    }
    if (has_path)
      job_.Say("--resume found the run, so --checkpoint_path is not used");
  }
  job_.Say(
      absl::StrCat("resuming after step ", resumed_->step(), " from ", folder));
  for (const std::string& change : Differences(before, identity_.settings)) {
    job_.Say(change);
  }
  if (reordered.empty()) return {.positions = resumed_->DataPositions()};
  job_.Say("so the data starts again from its beginning");
  return {};
}

// A budget plans afresh in every run, and may have overridden the flags.
void TrainingRun::RecordPlan(const MemoryPlanner& planner) {
  const Setting plan = PlanSetting(planner);
  std::erase_if(identity_.settings,
                [&](const Setting& old) { return old.name == plan.name; });
  identity_.settings.push_back(plan);
  if (!resumed_) return;
  for (const std::string& change :
       Differences(resumed_->run().settings, {plan})) {
    job_.Say(change);
  }
}

void TrainingRun::TakeUpProgress() {
  if (meeting_.progress) {
    HandOver(job_, meeting_, kept_);
    job_.Say(absl::StrCat("going on from memory after step ", StepsDone()));
    return;
  }
  kept_.progress = {
      .run = identity_, .last = {.step = StepsDone()}, .data = data_place_};
  kept_.saved_step = StepsDone();
  kept_.reporter.reset();  // It may have logged steps that are now given up.
}

// Every rank has left the last group, and none has begun to write in this one.
void TrainingRun::ClearLeftovers() const {
  if (!meeting_.interrupted || !job_.leads()) return;
  // Tidying would rename a checkpoint that was set aside, and is being read.
  if (!resumed_ || resumed_->folder().extension() != ".replaced") {
    TidyUp(CheckpointFolder(options_), identity_.name, job_.id());
  }
  RemoveTemporaries(places_.results);
}

std::unique_ptr<Reporter> TrainingRun::OpenReports(const MemoryPlanner& planner,
                                                   int64_t kept_steps) {
  if (!job_.leads()) return nullptr;
  if (!identity_.name.empty()) job_.Say("run: " + identity_.name);
  ReportPlan plan = {.task = identity_.task,
                     .run_name = identity_.name,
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
  if (resumed_ && job_.leads()) {
    stored = &resumed.emplace(resumed_->folder(), model.config(),
                              resumed_->OpenWeights());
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
  if (job_.session().below_minimum() && !meeting_.progress &&
      !options_.memory.dry_run) {
    if (!kept_.stop) kept_.stop.emplace();
    job_.Say(absl::StrCat("too few ranks (", job_.size(),
                          "): waiting for more after step ", StepsDone()));
    if (AwaitRegrouping(job_, Interruption(&*kept_.stop))) {
      throw RegroupingWanted();
    }
    throw Stopped(absl::StrCat(
        "stopped by SIGTERM after step ", StepsDone(),
        resumed_ ? "; --resume goes on from " + resumed_->folder().string()
                 : ""));
  }
  WithinMemory(model, task, /*trains=*/true, [&](const MemoryPlanner& planner) {
    TrainAsPlanned(source, model, task, planner);
  });
}

void TrainingRun::Evaluate(const ModelSource& source, models::Model& model,
                           Task& task) {
  resumed_.reset();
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
  RecordPlan(planner);
  identity_.hub_tokenizer = source.hub_tokenizer;
  ClearLeftovers();
  TakeUpProgress();
  TrainingOptions training =
      planner.plan().Applied(options_.training, job_.size());
  if (options_.command == Command::kPretrain && job_.device().is_gpu()) {
    training.compression = training.compression.value_or(Compression::kFloat16);
  }
  const Replica* replica = kept_.replica ? &*kept_.replica : nullptr;
  Trainer trainer(job_, training, model, task.IdleParameters(), replica);
  UnitOptimizer& optimizer = trainer.optimizer();
  if (resumed_) RestoreOptimizer(*resumed_, model, optimizer);
  if (replica == nullptr) FillWeights(source, model, optimizer);

  // A rank that missed a welcome comes last in the next group.
  if (!job_.leads()) kept_.reporter.reset();
  if (!kept_.reporter) {
    // The rank that led may have died before it logged the last step.
    kept_.logged_step = StepsDone() - (replica != nullptr ? 1 : 0);
    kept_.reporter = OpenReports(planner, kept_.logged_step);
  }
  const std::unique_ptr<CheckpointWriter> checkpoints = CheckpointWriter::Make(
      job_,
      {.folder = folder,
       .run = identity_,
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
      trainer.Run(task, {.steps_done = StepsDone(),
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
