#include "worker/starting_point.h"

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "models/input_error.h"
#include "worker/checkpoint/checkpoint_folder.h"
#include "worker/checkpoint/resumption.h"
#include "worker/run_places.h"
#include "worker/run_settings.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;

const char* TaskName(Command command) {
  if (command == Command::kPretrain) return "pretrain";
  return command == Command::kSquad ? "squad" : "classify";
}

void Append(const std::vector<Setting>& more, std::vector<Setting>& settings) {
  settings.insert(settings.end(), more.begin(), more.end());
}

}  // namespace

StartingPoint::StartingPoint(const Job& job, const Options& options,
                             Carryover& kept)
    : job_(job),
      options_(options),
      kept_(kept),
      identity_{.task = TaskName(options.command),
                .name = options.run_name,
                .job = job.id()} {
  identity_.name_is_made_up =
      options.command == Command::kPretrain && options.run_name.empty();
}

void StartingPoint::Find() {
  if (job_.session().elastic()) meeting_ = Meet(job_, kept_);
  if (meeting_.progress) {
    identity_ = meeting_.progress->run;
  } else {
    FindResumed();
    NameRun();
  }
}

std::optional<fs::path> StartingPoint::LatestCheckpoint() const {
  if (resumed_) return resumed_->folder();
  if (!meeting_.progress) return std::nullopt;
  for (const ListedRun& run : ListRuns(CheckpointFolder(options_))) {
    if (run.identity && run.identity->began == identity_.began) {
      return run.checkpoints.front().folder;
    }
  }
  return std::nullopt;
}

int64_t StartingPoint::StepsDone() const {
  if (meeting_.progress) return meeting_.progress->last.step;
  return resumed_ ? resumed_->step() : 0;
}

std::vector<std::string> StartingPoint::Unlikeness(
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

bool StartingPoint::IsOwn(const RunIdentity& other) const {
  return Unlikeness(other).empty();
}

std::optional<Checkpoint> StartingPoint::FindNewestOwn() const {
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

std::optional<Checkpoint> StartingPoint::OpenGivenCheckpoint() const {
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

void StartingPoint::FindResumed() {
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

void StartingPoint::NameRun() {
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

DataPlace StartingPoint::DescribeData(const std::vector<Setting>& facts) {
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

void StartingPoint::SayChanges(const std::vector<Setting>& now) const {
  if (!resumed_) return;
  for (const std::string& change : Differences(resumed_->run().settings, now)) {
    job_.Say(change);
  }
}

DataPlace StartingPoint::DescribeResumedData(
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
  SayChanges(identity_.settings);
  if (reordered.empty()) return {.positions = resumed_->DataPositions()};
  job_.Say("so the data starts again from its beginning");
  return {};
}

// A budget plans afresh in every run, and may have overridden the flags.
void StartingPoint::RecordPlan(const Setting& plan) {
  std::erase_if(identity_.settings,
                [&](const Setting& old) { return old.name == plan.name; });
  identity_.settings.push_back(plan);
  SayChanges({plan});
}

void StartingPoint::TakeUpProgress() {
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

}  // namespace halay::worker
