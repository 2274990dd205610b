#include "tools/launcher/sagemaker/plan.h"

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/setting_variables.h"
#include "runtime/variables.h"
#include "tools/launcher/gpus.h"
#include "tools/launcher/host_list.h"
#include "tools/launcher/process.h"
#include "tools/launcher/sagemaker/channels.h"
#include "tools/launcher/sagemaker/inputs.h"
#include "tools/launcher/setting.h"

namespace halay::launcher::sagemaker {
namespace {

namespace fs = std::filesystem;

constexpr std::array kTasks = {"classify", "pretrain", "squad"};
constexpr std::array kShared = {"fsx"};
constexpr std::array kLauncherOptions = {"nproc_per_node", "start_timeout",
                                         "heartbeat_timeout", "stall_warning",
                                         "stall_timeout"};

class Planner {
 public:
  explicit Planner(const Platform& platform)
      : platform_(platform),
        channels_(platform.root / "input" / "data"),
        flags_(platform.hyperparameters) {}

  absl::StatusOr<Plan> Make() &&;

 private:
  fs::path TakeFolder(const std::string& name, const char* variable,
                      const fs::path& usual);
  absl::Status ChooseTask();
  void PlaceOutputs();
  void PlaceCheckpoints();
  void PlaceDeepSpeedConfig();
  absl::Status ChooseRanks();

  const Platform& platform_;
  const Channels channels_;
  Hyperparameters flags_;
  std::string task_;
  Plan plan_;
};

fs::path Planner::TakeFolder(const std::string& name, const char* variable,
                             const fs::path& usual) {
  const std::string given = Take(name, flags_).value_or("");
  // The SDK's TensorFlow estimator adds an S3 model_dir by itself.
  if (absl::StrContains(given, "://")) {
    plan_.remarks.push_back(absl::StrCat(
        "ignoring ", name, ", a URL: SageMaker uploads the results itself"));
  } else if (!given.empty()) {
    return usual / given;  // A relative one must be uploaded too.
  }
  return IsSet(variable) ? usual / Variable(variable) : usual;
}

absl::Status Planner::ChooseTask() {
  task_ = Take("task", flags_).value_or(kTasks.front());
  if (std::ranges::count(kTasks, task_) > 0) return absl::OkStatus();
  return Refuse("task is '", task_, "', but must be one of ",
                absl::StrJoin(kTasks, ", "));
}

void Planner::PlaceOutputs() {
  if (const auto synonym = Take("saved_model_dir", flags_))
    Default("model_dir", *synonym, flags_);
  if (const auto synonym = Take("output_dir", flags_))
    Default("output_data_dir", *synonym, flags_);
  plan_.results = TakeFolder("output_data_dir", "SM_OUTPUT_DATA_DIR",
                             platform_.root / "output" / "data");
  Default("output_dir", plan_.results, flags_);
  Default("saved_model_dir",
          TakeFolder("model_dir", "SM_MODEL_DIR", platform_.root / "model"),
          flags_);
  const std::optional<fs::path> shared = channels_.Folder(kShared);
  if (shared && task_ != "classify" && !HasPrefix(flags_))
    Default("filesystem_prefix", *shared, flags_);
}

void Planner::PlaceCheckpoints() {
  Default("resume", "true", flags_);
  const std::optional<std::string> given = Take("checkpoint_dir", flags_);
  std::error_code absent;
  const fs::path mirrored = platform_.root / "checkpoints";
  if (fs::is_directory(mirrored, absent)) {
    plan_.checkpoints = given ? mirrored / *given : mirrored;
    // After an interruption every host downloads them all.
    if (!given) Default("keep_checkpoints", "3", flags_);
  } else if (const auto shared = channels_.Folder(kShared)) {
    // No two jobs can have one name, so only the run's can link them.
    const auto run = flags_.find("run_name");
    const std::string name = run != flags_.end()
                                 ? run->second.back()
                                 : std::string(Variable("TRAINING_JOB_NAME"));
    plan_.checkpoints = *shared / given.value_or("checkpoints/" +
                                                 (name.empty() ? "job" : name));
  } else if (HasPrefix(flags_)) {
    if (given) Default("checkpoint_dir", *given, flags_);
  } else if (given) {
    Default("checkpoint_dir", plan_.results / *given, flags_);
  } else {
    // They would only swell the archive of the results.
    Default("checkpoint_frequency", "0", flags_);
  }
  if (plan_.checkpoints) Default("checkpoint_dir", *plan_.checkpoints, flags_);
}

void Planner::PlaceDeepSpeedConfig() {
  if (const auto synonym = Take("deepspeed", flags_))
    Default("deepspeed_config", *synonym, flags_);
  const auto given = flags_.find("deepspeed_config");
  if (given == flags_.end() || !given->second.back().starts_with('{')) return;
  plan_.config_file =
      plan_.results / absl::StrCat("deepspeed-", platform_.host(), ".json");
  plan_.config = std::exchange(given->second.back(), plan_.config_file);
}

absl::Status Planner::ChooseRanks() {
  int gpus = -1;
  absl::Status status = ReadNumber("SM_NUM_GPUS", 0, kMaxSlots, gpus);
  if (gpus == 0) Default("device", "cpu", flags_);
  // An image for CPUs should fail on such a host, not crawl.
  if (CountVisibleGpus() > 0) Default("device", "cuda", flags_);
  Default("nproc_per_node", gpus < 0 ? "auto" : absl::StrCat(std::max(gpus, 1)),
          flags_);
  // Names alone may take a quarter of an hour to resolve.
  if (!IsSet(kStartTimeoutVariable)) Default("start_timeout", "1800", flags_);
  plan_.options = {
      absl::StrCat("--nnodes=", platform_.hosts.size()),
      absl::StrCat("--node_rank=", platform_.index),
      absl::StrCat("--master_addr=", platform_.hosts.front()),
      absl::StrCat("--failure_report=",
                   (plan_.results / "last_operations.txt").string()),
      "-x",
      absl::StrCat(kHostVariable, "=", platform_.host())};
  if (!platform_.interface.empty())
    plan_.options.push_back("--network_interface==" + platform_.interface);
  for (const char* name : kLauncherOptions) {
    if (const std::optional<std::string> value = Take(name, flags_))
      plan_.options.push_back(absl::StrCat("--", name, "=", *value));
  }
  return status;
}

absl::StatusOr<Plan> Planner::Make() && {
  if (absl::Status status = ChooseTask(); !status.ok()) return status;
  PlaceOutputs();
  PlaceCheckpoints();
  PlaceDeepSpeedConfig();
  absl::Status status = FindInputs(channels_, task_, flags_, plan_.remarks);
  status.Update(ChooseRanks());
  if (!status.ok()) return status;
  plan_.command = {PreferSibling("halay-worker"), task_};
  for (const auto& [name, values] : flags_) {
    for (const std::string& value : values)
      plan_.command.push_back(absl::StrCat("--", name, "=", value));
  }
  return std::move(plan_);
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const Platform& platform) {
  return Planner(platform).Make();
}

}  // namespace halay::launcher::sagemaker
