#include "worker/run_places.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;

// Whether pretraining puts under --output_dir what `flag` would place.
bool FallsToOutputDir(const Options& options, const std::string& flag) {
  return options.command != Command::kPretrain ||
         (!options.output_dir.empty() && options.default_prefix &&
          flag.empty());
}

fs::path Shared(const Options& options, const std::string& flag,
                const char* otherwise) {
  return (fs::path(options.filesystem_prefix) /
          (flag.empty() ? otherwise : flag))
      .lexically_normal();
}

const char* Platform(const Options& options) {
  if (options.filesystem_prefix.starts_with("/opt/ml") ||
      std::getenv("TRAINING_JOB_NAME") != nullptr) {
    return "sm";
  }
  if (std::getenv("KUBERNETES_SERVICE_HOST") != nullptr) return "eks";
  return std::getenv("SLURM_JOB_ID") != nullptr ? "slurm" : "local";
}

// Short, and harmless in a path or a command.
std::string Tame(std::string text) {
  constexpr size_t kLongest = 60;
  text.resize(std::min(text.size(), kLongest));
  std::ranges::replace_if(
      text,
      [](char c) { return !absl::ascii_isalnum(c) && c != '-' && c != '.'; },
      '_');
  return text;
}

std::string FlagValue(const Options& options, const std::string& name) {
  const auto flag = std::ranges::find(options.flags, name, &Setting::name);
  return flag == options.flags.end() ? "" : flag->value;
}

std::string ModelLabel(const Options& options) {
  if (options.model_name.empty()) {
    return absl::StrCat(FlagValue(options, "model_type"), "-",
                        FlagValue(options, "model_size"));
  }
  return Tame((fs::path(options.model_name) / "").parent_path().filename());
}

}  // namespace

RunPlaces PlacesOf(const Options& options, const std::string& run_name) {
  const fs::path output = options.output_dir;
  RunPlaces places = {.results = output, .log_file = output / "train.log"};
  if (!output.empty()) places.tensorboard.push_back(output / "tensorboard");
  if (FallsToOutputDir(options, options.pretrain.log_dir)) return places;

  const fs::path logs =
      Shared(options, options.pretrain.log_dir, "logs/default");
  places.log_file = logs / (run_name + ".log");
  places.tensorboard.push_back(logs / run_name);
  if (output.empty()) places.results = logs / run_name;
  return places;
}

fs::path CheckpointFolder(const Options& options) {
  const std::string& flag = options.checkpoints.folder;
  if (options.command != Command::kPretrain && !flag.empty()) return flag;
  return FallsToOutputDir(options, flag)
             ? fs::path(options.output_dir) / "checkpoints"
             : Shared(options, flag, "checkpoints/default");
}

fs::path UnderPrefix(const Options& options, const fs::path& path) {
  fs::path shared = (options.filesystem_prefix / path).lexically_normal();
  std::error_code absent;
  if (!fs::exists(shared, absent) && fs::exists(path, absent)) return path;
  return shared;
}

std::string MakeRunName(const Options& options, int ranks, absl::Time now) {
  const std::string& ending = options.pretrain.name;
  return absl::StrCat(
      absl::FormatTime("%Y%m%d-%H%M%E6S-", now, absl::UTCTimeZone()),
      Platform(options), "-", ModelLabel(options), "-", ranks, "ranks-",
      options.training.GlobalBatch(ranks), "batch-",
      FlagValue(options, "optimizer"), ending.empty() ? "" : "-", Tame(ending));
}

}  // namespace halay::worker
