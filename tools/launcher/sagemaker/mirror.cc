#include "tools/launcher/sagemaker/mirror.h"

#include <algorithm>
#include <fstream>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "nlohmann/json.hpp"

namespace halay::launcher::sagemaker {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kManifest = "halay-checkpoint.json";

bool IsNamedAsCheckpoint(std::string_view name) {
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  return digits < name.size() && name.substr(0, digits).ends_with("step");
}

// False of a manifest that it cannot read, which is the worker's to judge.
bool LacksFiles(const fs::path& checkpoint) {
  const auto missing = [&](const Json& file) {
    std::error_code unknown;
    return !fs::exists(checkpoint / file.at("name").get<std::string>(),
                       unknown);
  };
  try {
    const Json manifest = Json::parse(std::ifstream(checkpoint / kManifest));
    return std::ranges::any_of(manifest.at("model_files"), missing) ||
           std::ranges::any_of(manifest.at("ranks"), [&](const Json& rank) {
             return missing(rank.at("shard"));
           });
  } catch (const Json::exception&) {
    return false;
  }
}

}  // namespace

std::vector<std::string> SetAsideHalfUploads(const fs::path& folder) {
  std::vector<fs::path> described;
  std::vector<fs::path> broken;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!IsNamedAsCheckpoint(entry->path().filename().string())) continue;
    std::error_code absent;
    (fs::exists(entry->path() / kManifest, absent) ? described : broken)
        .push_back(entry->path());
  }
  // With others to fall back on, the worker passes over it.
  if (described.size() == 1 && LacksFiles(described.front()))
    broken.push_back(described.front());
  std::vector<std::string> lines;
  for (const fs::path& each : broken) {
    const std::string aside = absl::StrCat(each.string(), ".incomplete-",
                                           absl::ToUnixSeconds(absl::Now()));
    fs::rename(each, aside, error);
    lines.push_back(absl::StrCat(
        each.string(), " was not uploaded whole, and ",
        error ? "cannot be renamed: " + error.message() : "is now " + aside));
  }
  return lines;
}

std::vector<std::string> CopyReports(const fs::path& from, const fs::path& to,
                                     fs::copy_options options) {
  std::vector<std::string> lines;
  for (const char* name : {"metrics.jsonl", "train.log", "wandb_run_id.txt"}) {
    std::error_code error;
    if (!fs::exists(from / name, error)) continue;
    fs::create_directories(to, error);
    fs::copy_file(from / name, to / name, options, error);
    if (!error) continue;
    lines.push_back(absl::StrCat("cannot copy ", name, " to ", to.string(),
                                 ": ", error.message()));
  }
  return lines;
}

}  // namespace halay::launcher::sagemaker
