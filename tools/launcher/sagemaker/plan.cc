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
#include "tools/launcher/setting.h"

namespace halay::launcher::sagemaker {
namespace {

namespace fs = std::filesystem;

constexpr std::array kTasks = {"classify", "pretrain", "squad"};
constexpr std::array kTrain = {"train", "training"};
constexpr std::array kEval = {"validation", "valid",      "val", "dev",
                              "eval",       "evaluation", "test"};
constexpr std::array kModel = {"model"};
constexpr std::array kTokenizer = {"tokenizer"};
constexpr std::array kShared = {"fsx"};

// Flags that name an input, and the channels where it is likeliest to be.
constexpr auto kInputs = std::to_array<std::pair<const char*, Names>>({
    {"train_file", kTrain},
    {"train_dir", kTrain},
    {"eval_file", kEval},
    {"val_dir", kEval},
    {"model_name", kModel},
    {"checkpoint_path", kModel},
    {"tokenizer", kTokenizer},
    {"squad_train_file", {}},
    {"squad_eval_file", {}},
    {"deepspeed_config", {}},
});
constexpr std::array kLauncherOptions = {"nproc_per_node", "start_timeout",
                                         "heartbeat_timeout", "stall_warning",
                                         "stall_timeout"};

std::string Listed(std::vector<std::string> names) {
  constexpr size_t kMostNamed = 8;
  if (names.size() > kMostNamed) {
    names.resize(kMostNamed);
    names.back() = "...";
  }
  return names.empty() ? "nothing" : absl::StrJoin(names, ", ");
}

std::vector<std::string> FilesIn(const fs::path& folder) {
  return List(folder, fs::file_type::regular);
}

absl::Status Unclear(const fs::path& channel, const std::string& flag) {
  std::vector<std::string> held = FilesIn(channel);
  for (const std::string& folder : List(channel, fs::file_type::directory))
    held.push_back(folder + "/");
  return Refuse("the channel '", channel.filename().string(), "' holds ",
                Listed(held), "; name one file in the hyperparameter ", flag);
}

class Planner {
 public:
  explicit Planner(const Platform& platform)
      : platform_(platform),
        channels_(platform.root / "input" / "data"),
        flags_(platform.hyperparameters) {}

  absl::StatusOr<Plan> Make() &&;

 private:
  // Removes a hyperparameter that is not for the worker.
  std::optional<std::string> Take(const std::string& name);
  absl::Status TakeSwitch(const std::string& name, std::optional<bool>& value);
  fs::path TakeFolder(const std::string& name, const char* variable,
                      const fs::path& usual);
  void Default(const std::string& name, const std::string& value) {
    flags_.try_emplace(name, std::vector{value});
  }

  bool HasPrefix() const {
    return flags_.contains("filesystem_prefix") ||
           flags_.contains("fsx_prefix");
  }

  bool Uses(const fs::path& path) const {
    return std::ranges::any_of(
        flags_, [&](const auto& flag) { return flag.second.back() == path; });
  }

  absl::Status ChooseTask();
  void PlaceOutputs();
  void PlaceCheckpoints();
  void LocateInputs();
  absl::Status ChooseModel();
  absl::Status ChooseData();
  // `rivals` are the names of the other kind of data.
  absl::Status FindData(const std::string& flag, Names names, Names rivals);
  absl::Status FindEvaluationBesideTraining();
  void RemarkOnUnusedFiles();
  absl::Status ChooseRanks();

  const Platform& platform_;
  const Channels channels_;
  Hyperparameters flags_;
  std::string task_;
  Plan plan_;
};

std::optional<std::string> Planner::Take(const std::string& name) {
  const auto entry = flags_.extract(name);
  if (!entry) return std::nullopt;
  return absl::StrJoin(entry.mapped(), ",");
}

absl::Status Planner::TakeSwitch(const std::string& name,
                                 std::optional<bool>& value) {
  const std::optional<std::string> text = Take(name);
  if (!text) return absl::OkStatus();
  return Setting{name, name, *text}.ToBool(value.emplace());
}

fs::path Planner::TakeFolder(const std::string& name, const char* variable,
                             const fs::path& usual) {
  const std::string given = Take(name).value_or("");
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
  task_ = Take("task").value_or(kTasks.front());
  if (std::ranges::count(kTasks, task_) > 0) return absl::OkStatus();
  return Refuse("task is '", task_, "', but must be one of ",
                absl::StrJoin(kTasks, ", "));
}

void Planner::PlaceOutputs() {
  if (const auto synonym = Take("saved_model_dir"))
    Default("model_dir", *synonym);
  if (const auto synonym = Take("output_dir"))
    Default("output_data_dir", *synonym);
  plan_.results = TakeFolder("output_data_dir", "SM_OUTPUT_DATA_DIR",
                             platform_.root / "output" / "data");
  Default("output_dir", plan_.results);
  Default("saved_model_dir",
          TakeFolder("model_dir", "SM_MODEL_DIR", platform_.root / "model"));
  const std::optional<fs::path> shared = channels_.Folder(kShared);
  if (shared && task_ != "classify" && !HasPrefix())
    Default("filesystem_prefix", *shared);
}

void Planner::PlaceCheckpoints() {
  Default("resume", "true");
  const std::optional<std::string> given = Take("checkpoint_dir");
  std::error_code absent;
  const fs::path mirrored = platform_.root / "checkpoints";
  if (fs::is_directory(mirrored, absent)) {
    plan_.checkpoints = given ? mirrored / *given : mirrored;
    // After an interruption every host downloads them all.
    if (!given) Default("keep_checkpoints", "3");
  } else if (const auto shared = channels_.Folder(kShared)) {
    // No two jobs can have one name, so only the run's can link them.
    const auto run = flags_.find("run_name");
    const std::string name = run != flags_.end()
                                 ? run->second.back()
                                 : std::string(Variable("TRAINING_JOB_NAME"));
    plan_.checkpoints = *shared / given.value_or("checkpoints/" +
                                                 (name.empty() ? "job" : name));
  } else if (HasPrefix()) {
    if (given) Default("checkpoint_dir", *given);
  } else if (given) {
    Default("checkpoint_dir", plan_.results / *given);
  } else {
    // They would only swell the archive of the results.
    Default("checkpoint_frequency", "0");
  }
  if (plan_.checkpoints) Default("checkpoint_dir", *plan_.checkpoints);
}

void Planner::LocateInputs() {
  if (const auto synonym = Take("deepspeed"))
    Default("deepspeed_config", *synonym);
  for (const auto& [flag, names] : kInputs) {
    const auto given = flags_.find(flag);
    if (given == flags_.end()) continue;
    std::string& value = given->second.back();
    if (given->first == "deepspeed_config" && value.starts_with('{')) {
      plan_.config_file =
          plan_.results / absl::StrCat("deepspeed-", platform_.host(), ".json");
      plan_.config = std::exchange(value, plan_.config_file);
    } else {
      value = channels_.Locate(value, names);
    }
  }
}

absl::Status Planner::ChooseModel() {
  if (const auto folder = channels_.Folder(kTokenizer)) {
    const std::vector<std::string> files = FilesIn(*folder);
    Default("tokenizer", files.size() == 1 ? *folder / files.front() : *folder);
  }
  const std::optional<fs::path> model = channels_.Folder(kModel);
  if (!model || flags_.contains("checkpoint_path")) return absl::OkStatus();
  Default("model_name", *model);
  const std::string& name = flags_["model_name"].back();
  if (!name.starts_with(model->string())) {
    plan_.remarks.push_back(
        "the channel 'model' is not used, since model_name is " + name);
  } else if (FilesIn(*model) == std::vector<std::string>{"model.tar.gz"}) {
    return Refuse(
        "the channel 'model' holds model.tar.gz; unpack that into S3");
  }
  return absl::OkStatus();
}

absl::Status Planner::FindData(const std::string& flag, Names names,
                               Names rivals) {
  const std::optional<fs::path> folder = channels_.Folder(names);
  if (flags_.contains(flag) || !folder) return absl::OkStatus();
  if (task_ == "pretrain") {
    Default(flag, *folder);
    return absl::OkStatus();
  }
  const std::vector<std::string> files = FilesIn(*folder);
  std::vector<std::string> fitting = NamedFor(files, names);
  // Beside a folder, a test set may be all that there is to see.
  if (fitting.empty() && (NamedFor(files, rivals).empty() ||
                          List(*folder, fs::file_type::directory).empty())) {
    fitting = files;
  }
  // One shard must not pass for the whole.
  if (fitting.size() != 1) return Unclear(*folder, flag);
  Default(flag, *folder / fitting.front());
  return absl::OkStatus();
}

// The SDK makes one channel of a single S3 address.
absl::Status Planner::FindEvaluationBesideTraining() {
  const std::optional<fs::path> folder = channels_.Folder(kTrain);
  if (!folder || flags_.contains("eval_file")) return absl::OkStatus();
  std::vector<std::string> fitting = NamedFor(FilesIn(*folder), kEval);
  std::erase_if(fitting,
                [&](const std::string& file) { return Uses(*folder / file); });
  if (fitting.size() > 1) return Unclear(*folder, "eval_file");
  if (!fitting.empty()) Default("eval_file", *folder / fitting.front());
  return absl::OkStatus();
}

void Planner::RemarkOnUnusedFiles() {
  for (const Names names : {Names(kTrain), Names(kEval)}) {
    const std::optional<fs::path> folder = channels_.Folder(names);
    if (!folder || Uses(*folder)) continue;
    std::vector<std::string> files = FilesIn(*folder);
    std::erase_if(
        files, [&](const std::string& file) { return Uses(*folder / file); });
    if (files.empty()) continue;
    plan_.remarks.push_back(absl::StrCat("not used, in the channel '",
                                         folder->filename().string(),
                                         "': ", Listed(files)));
  }
}

absl::Status Planner::ChooseData() {
  std::optional<bool> trains;
  std::optional<bool> evaluates;
  absl::Status status = TakeSwitch("do_train", trains);
  status.Update(TakeSwitch("do_eval", evaluates));
  if (!status.ok()) return status;
  const bool pretrains = task_ == "pretrain";
  if (trains == false && (pretrains || evaluates == false))
    return Refuse("with do_train false this job has nothing to do");
  const std::string train = pretrains ? "train_dir" : "train_file";
  const std::string eval = pretrains ? "val_dir" : "eval_file";
  // These name data too.
  const bool elsewhere = flags_.contains("dataset") ||
                         (task_ == "squad" && !channels_.Folder(kTrain) &&
                          !channels_.Folder(kEval) && HasPrefix());

  if (trains == false) {
    for (const char* flag : {"train_file", "max_steps", "total_steps"})
      flags_.erase(flag);
    flags_["epochs"] = {"0"};
    flags_.erase("resume");
  } else if (!elsewhere) {
    status = FindData(train, kTrain, kEval);
    if (!flags_.contains(train)) {
      status.Update(
          Refuse("there is nothing to train on: add a channel named "
                 "train, or set ",
                 train));
    }
  }
  if (evaluates == false) {
    flags_.erase(eval);
    flags_["validation_frequency"] = {"0"};
    return status;
  }
  status.Update(FindData(eval, kEval, kTrain));
  if (!pretrains) status.Update(FindEvaluationBesideTraining());
  if (!flags_.contains(eval) && !elsewhere &&
      (evaluates == true || trains == false)) {
    status.Update(
        Refuse("there is nothing to evaluate on: add a channel named "
               "validation or test, or set ",
               eval));
  }
  return status;
}

absl::Status Planner::ChooseRanks() {
  int gpus = -1;
  absl::Status status = ReadNumber("SM_NUM_GPUS", 0, kMaxSlots, gpus);
  if (gpus == 0) Default("device", "cpu");
  // An image for CPUs should fail on such a host, not crawl.
  if (CountVisibleGpus() > 0) Default("device", "cuda");
  Default("nproc_per_node",
          gpus < 0 ? "auto" : absl::StrCat(std::max(gpus, 1)));
  // Names alone may take a quarter of an hour to resolve.
  if (!IsSet(kStartTimeoutVariable)) Default("start_timeout", "1800");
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
    if (const std::optional<std::string> value = Take(name))
      plan_.options.push_back(absl::StrCat("--", name, "=", *value));
  }
  return status;
}

absl::StatusOr<Plan> Planner::Make() && {
  if (absl::Status status = ChooseTask(); !status.ok()) return status;
  PlaceOutputs();
  PlaceCheckpoints();
  LocateInputs();
  absl::Status status = ChooseModel();
  status.Update(ChooseData());
  status.Update(ChooseRanks());
  if (!status.ok()) return status;
  RemarkOnUnusedFiles();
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
