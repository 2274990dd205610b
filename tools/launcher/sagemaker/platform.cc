#include "tools/launcher/sagemaker/platform.h"

#include <algorithm>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"
#include "tools/launcher/setting.h"
#include "tools/launcher/small_file.h"

namespace halay::launcher::sagemaker {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int kDeepest = 64;

// Calls `use` with the object in `file`, and names the file in any error.
template <typename Use>
absl::Status WithObject(const fs::path& file, bool required, Use use) {
  std::error_code absent;
  if (!required && !fs::exists(file, absent)) return absl::OkStatus();
  const absl::StatusOr<std::string> text = ReadSmallFile(file);
  if (!text.ok()) return text.status();
  if (!required && absl::StripAsciiWhitespace(*text).empty())
    return absl::OkStatus();
  absl::Status status;
  const auto shallow = [&](int depth, Json::parse_event_t, const Json&) {
    if (depth > kDeepest) status.Update(Refuse("it nests too deeply"));
    return status.ok();
  };
  try {
    const Json object = Json::parse(*text, shallow);
    if (!object.is_object()) status.Update(Refuse("it holds no JSON object"));
    if (status.ok()) status = use(object);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    status.Update(Refuse(what.substr(what.find(' ') + 1)));  // After its id.
  }
  return status.ok() ? status : Refuse(file.string(), ": ", status.message());
}

absl::Status TakeResources(const Json& resources, Platform& platform) {
  std::vector<std::string>& hosts = platform.hosts;
  resources.at("hosts").get_to(hosts);
  std::ranges::sort(hosts, {}, [](const std::string& host) {
    return std::pair(host.size(), std::string_view(host));
  });
  const auto own = resources.at("current_host").get<std::string>();
  platform.index = std::ranges::find(hosts, own) - hosts.begin();
  if (platform.index == hosts.size())
    return Refuse("current_host, ", own, ", is not among the hosts");
  const Json interface = resources.value("network_interface_name", Json());
  if (!interface.is_null()) interface.get_to(platform.interface);
  return absl::OkStatus();
}

absl::Status CheckChannels(const Json& channels, size_t hosts) {
  for (const auto& [name, channel] : channels.items()) {
    if (channel.value("TrainingInputMode", Json()) == "Pipe") {
      return Refuse("the channel '", name,
                    "' is a pipe, and Halay reads its files more than once; "
                    "use the File or FastFile mode");
    }
    if (hosts > 1 &&
        channel.value("S3DistributionType", Json()) == "ShardedByS3Key") {
      return Refuse("the channel '", name,
                    "' is sharded, and Halay shares the data out itself; use "
                    "FullyReplicated");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Platform> ReadPlatform(const fs::path& root) {
  const fs::path config = root / "input" / "config";
  Platform platform = {.root = root};
  absl::Status status = WithObject(
      config / "resourceconfig.json", /*required=*/true,
      [&](const Json& file) { return TakeResources(file, platform); });
  status.Update(WithObject(config / "inputdataconfig.json", /*required=*/false,
                           [&](const Json& file) {
                             return CheckChannels(file, platform.hosts.size());
                           }));
  status.Update(WithObject(config / "hyperparameters.json", /*required=*/false,
                           [&](const Json& file) {
                             const auto decoded = DecodeHyperparameters(file);
                             platform.hyperparameters =
                                 decoded.value_or(Hyperparameters());
                             return decoded.status();
                           }));
  if (!status.ok()) return status;
  return platform;
}

}  // namespace halay::launcher::sagemaker
