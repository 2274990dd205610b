#include "tools/launcher/sagemaker/inputs.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/launcher/setting.h"

namespace halay::launcher::sagemaker {
namespace {

namespace fs = std::filesystem;

constexpr std::array kTrain = {"train", "training"};
constexpr std::array kEval = {"validation", "valid",      "val", "dev",
                              "eval",       "evaluation", "test"};
constexpr std::array kModel = {"model"};
constexpr std::array kTokenizer = {"tokenizer"};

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

class Finder {
 public:
  Finder(const Channels& channels, const std::string& task,
         Hyperparameters& flags, std::vector<std::string>& remarks)
      : channels_(channels), task_(task), flags_(flags), remarks_(remarks) {}

  void LocateNamed();
  absl::Status ChooseModel();
  absl::Status ChooseData();
  void RemarkOnUnusedFiles();

 private:
  bool Uses(const fs::path& path) const {
    return std::ranges::any_of(
        flags_, [&](const auto& flag) { return flag.second.back() == path; });
  }

  absl::Status TakeSwitch(const std::string& name, std::optional<bool>& value);
  // `rivals` are the names of the other kind of data.
  absl::Status FindData(const std::string& flag, Names names, Names rivals);
  absl::Status FindEvaluationBesideTraining();

  const Channels& channels_;
  const std::string& task_;
  Hyperparameters& flags_;
  std::vector<std::string>& remarks_;
};

absl::Status Finder::TakeSwitch(const std::string& name,
                                std::optional<bool>& value) {
  const std::optional<std::string> text = Take(name, flags_);
  if (!text) return absl::OkStatus();
  return Setting{name, name, *text}.ToBool(value.emplace());
}

void Finder::LocateNamed() {
  for (const auto& [flag, names] : kInputs) {
    const auto given = flags_.find(flag);
    if (given == flags_.end()) continue;
    given->second.back() = channels_.Locate(given->second.back(), names);
  }
}

absl::Status Finder::ChooseModel() {
  if (const auto folder = channels_.Folder(kTokenizer)) {
    const std::vector<std::string> files = FilesIn(*folder);
    Default("tokenizer", files.size() == 1 ? *folder / files.front() : *folder,
            flags_);
  }
  const std::optional<fs::path> model = channels_.Folder(kModel);
  if (!model || flags_.contains("checkpoint_path")) return absl::OkStatus();
  Default("model_name", *model, flags_);
  const std::string& name = flags_["model_name"].back();
  if (!name.starts_with(model->string())) {
    remarks_.push_back("the channel 'model' is not used, since model_name is " +
                       name);
  } else if (FilesIn(*model) == std::vector<std::string>{"model.tar.gz"}) {
    return Refuse(
        "the channel 'model' holds model.tar.gz; unpack that into S3");
  }
  return absl::OkStatus();
}

absl::Status Finder::FindData(const std::string& flag, Names names,
                              Names rivals) {
  const std::optional<fs::path> folder = channels_.Folder(names);
  if (flags_.contains(flag) || !folder) return absl::OkStatus();
  if (task_ == "pretrain") {
    Default(flag, *folder, flags_);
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
  Default(flag, *folder / fitting.front(), flags_);
  return absl::OkStatus();
}

// The SDK makes one channel of a single S3 address.
absl::Status Finder::FindEvaluationBesideTraining() {
  const std::optional<fs::path> folder = channels_.Folder(kTrain);
  if (!folder || flags_.contains("eval_file")) return absl::OkStatus();
  std::vector<std::string> fitting = NamedFor(FilesIn(*folder), kEval);
  std::erase_if(fitting,
                [&](const std::string& file) { return Uses(*folder / file); });
  if (fitting.size() > 1) return Unclear(*folder, "eval_file");
  if (!fitting.empty()) Default("eval_file", *folder / fitting.front(), flags_);
  return absl::OkStatus();
}

void Finder::RemarkOnUnusedFiles() {
  for (const Names names : {Names(kTrain), Names(kEval)}) {
    const std::optional<fs::path> folder = channels_.Folder(names);
    if (!folder || Uses(*folder)) continue;
    std::vector<std::string> files = FilesIn(*folder);
    std::erase_if(
        files, [&](const std::string& file) { return Uses(*folder / file); });
    if (files.empty()) continue;
    remarks_.push_back(absl::StrCat("not used, in the channel '",
                                    folder->filename().string(),
                                    "': ", Listed(files)));
  }
}

absl::Status Finder::ChooseData() {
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
                          !channels_.Folder(kEval) && HasPrefix(flags_));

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

}  // namespace

absl::Status FindInputs(const Channels& channels, const std::string& task,
                        Hyperparameters& flags,
                        std::vector<std::string>& remarks) {
  Finder finder(channels, task, flags, remarks);
  finder.LocateNamed();
  absl::Status status = finder.ChooseModel();
  status.Update(finder.ChooseData());
  if (status.ok()) finder.RemarkOnUnusedFiles();
  return status;
}

}  // namespace halay::launcher::sagemaker
