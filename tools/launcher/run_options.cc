#include "tools/launcher/run_options.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tools/launcher/host_list.h"

namespace halay::launcher {
namespace {

constexpr int kShortestHeartbeatSeconds = 3;
constexpr int kLargeNumber = 1'000'000;

// Horovod's spellings.
constexpr auto kAliases =
    std::to_array<std::pair<std::string_view, std::string_view>>(
        {{"--num_proc", "-np"},
         {"--min_num_proc", "--min_np"},
         {"--max_num_proc", "--max_np"},
         {"--reset_limit", "--max_restarts"}});

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// An option and its value, as the user typed them.
struct Setting {
  template <typename Number>
  absl::Status ToNumber(int least, int most, Number& result) const {
    int number = 0;
    if (!absl::SimpleAtoi(value, &number) || number < least || number > most) {
      return Refuse(typed, " must be a whole number from ", least, " to ", most,
                    ", not '", value, "'");
    }
    result = number;
    return absl::OkStatus();
  }

  absl::Status ToDuration(absl::Duration& result) const {
    double seconds = 0;
    if (!absl::SimpleAtod(value, &seconds) || !(seconds >= 0)) {
      return Refuse(typed, " must be zero or more seconds, not '", value, "'");
    }
    result = absl::Seconds(seconds);
    return absl::OkStatus();
  }

  // Absolute, because a rank may change its working directory.
  absl::Status ToPath(std::optional<std::string>& result) const {
    std::error_code error;
    result = std::filesystem::absolute(value, error);
    if (error) return Refuse(typed, " needs a file, not '", value, "'");
    return absl::OkStatus();
  }

  std::string typed;
  std::string value;
};

// Returns nothing if no option that takes a value has that name.
std::optional<absl::Status> Apply(const std::string& name,
                                  const Setting& setting, RunOptions& options) {
  if (name == "-np") return setting.ToNumber(1, kMaxSlots, options.ranks);
  if (name == "--min_np") {
    return setting.ToNumber(1, kMaxSlots, options.min_ranks);
  }
  if (name == "--max_np") {
    return setting.ToNumber(1, kMaxSlots, options.max_ranks);
  }
  if (name == "--slots_per_host") {
    return setting.ToNumber(1, kMaxSlots, options.slots_per_host);
  }
  if (name == "--max_restarts") {
    return setting.ToNumber(0, kLargeNumber, options.max_restarts);
  }
  if (name == "--heartbeat_timeout") {
    return setting.ToNumber(kShortestHeartbeatSeconds, kLargeNumber,
                            options.heartbeat_seconds);
  }
  if (name == "--elastic_timeout") {
    return setting.ToDuration(options.elastic_timeout);
  }
  if (name == "--grace_period") {
    absl::Status status = setting.ToDuration(options.grace_period);
    options.saving_period = options.grace_period;
    return status;
  }
  if (name == "--timeline") return setting.ToPath(options.timeline);
  if (name == "--failure_report") return setting.ToPath(options.failure_report);
  if (name == "--host_discovery_script") {
    options.discovery_script = setting.value;
    return setting.value.empty() ? Refuse(setting.typed, " needs a file")
                                 : absl::OkStatus();
  }
  if (name == "--fusion_threshold" || name == "--stall_warning" ||
      name == "--stall_timeout" || name == "--metrics") {
    options.coordinator_flags[name] = setting.value;
    return absl::OkStatus();
  }
  return std::nullopt;
}

std::string CanonicalName(std::string name) {
  if (name.starts_with("--")) {
    std::replace(name.begin() + 2, name.end(), '-', '_');
  }
  for (const auto& [alias, meaning] : kAliases) {
    if (name == alias) return std::string(meaning);
  }
  return name;
}

absl::Status CheckOrder(std::string_view low_name, std::optional<int> low,
                        std::string_view high_name, std::optional<int> high) {
  if (!low || !high || *low <= *high) return absl::OkStatus();
  return Refuse(low_name, " ", *low, " is more than ", high_name, " ", *high);
}

absl::Status Check(const RunOptions& options) {
  if (!options.ranks && !options.elastic()) {
    return Refuse("-np N is required, before the program");
  }
  if (options.command.empty()) return Refuse("no program to run");
  absl::Status status =
      CheckOrder("--min-np", options.min_ranks, "--max-np", options.max_ranks);
  status.Update(
      CheckOrder("--min-np", options.min_ranks, "-np", options.ranks));
  status.Update(
      CheckOrder("-np", options.ranks, "--max-np", options.max_ranks));
  return status;
}

}  // namespace

absl::StatusOr<RunOptions> ParseRunOptions(std::span<const std::string> words) {
  RunOptions options;
  std::string needs_elastic;
  auto next = words.begin();
  while (next != words.end() && next->starts_with('-')) {
    const std::string& word = *next++;
    if (word == "--") break;
    const size_t equals = word.find('=');
    const bool joined = equals != std::string::npos;
    Setting setting = {.typed = word.substr(0, equals)};
    const std::string name = CanonicalName(setting.typed);

    if (name == "-h" || name == "--help") return RunOptions{.help = true};
    if (name.starts_with("-H") || name == "--hosts" || name == "--hostfile") {
      return Refuse(
          setting.typed,
          " is not supported: halay run starts ranks on this host only");
    }
    if (name == "--no_bind" || name == "--no_torchrun_env") {
      if (joined) return Refuse(setting.typed, " takes no value");
      (name == "--no_bind" ? options.bind : options.torchrun_variables) = false;
      continue;
    }
    const bool has_value = joined || next != words.end();
    if (has_value) setting.value = joined ? word.substr(equals + 1) : *next++;
    const std::optional<absl::Status> status = Apply(name, setting, options);
    if (!status) {
      return Refuse("unknown option ", setting.typed,
                    "; a program's own options go after its name");
    }
    if (!has_value) return Refuse(setting.typed, " needs a value");
    if (!status->ok()) return *status;
    if (name == "--max_restarts" || name == "--elastic_timeout" ||
        name == "--slots_per_host") {
      needs_elastic = setting.typed;
    }
  }
  options.command.assign(next, words.end());
  if (!needs_elastic.empty() && !options.elastic()) {
    return Refuse(needs_elastic,
                  " is for elastic jobs: give --min-np, --max-np or "
                  "--host-discovery-script too");
  }
  if (absl::Status status = Check(options); !status.ok()) return status;
  return options;
}

Sizes ChooseSizes(const RunOptions& options, std::optional<int> slots) {
  const int least = options.min_ranks.value_or(1);
  const int most = options.max_ranks.value_or(kMaxSlots);
  Sizes sizes;
  sizes.nominal =
      options.ranks.value_or(slots ? std::clamp(*slots, least, most)
                                   : options.max_ranks.value_or(least));
  sizes.min = options.min_ranks.value_or(sizes.nominal);
  sizes.max = slots ? most : options.max_ranks.value_or(sizes.nominal);
  sizes.first = slots ? std::clamp(*slots, sizes.min, most) : sizes.nominal;
  return sizes;
}

}  // namespace halay::launcher
