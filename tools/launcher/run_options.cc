#include "tools/launcher/run_options.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/status/status.h"
#include "tools/launcher/config_file.h"
#include "tools/launcher/fixed_hosts.h"
#include "tools/launcher/flag_words.h"
#include "tools/launcher/horovod_environment.h"
#include "tools/launcher/host_list.h"
#include "tools/launcher/node_options.h"
#include "tools/launcher/option_table.h"
#include "tools/launcher/python_package.h"
#include "tools/launcher/setting.h"

namespace halay::launcher {
namespace {

// Takes a flag from the front of `words`, and as many values as the table says.
absl::StatusOr<Setting> TakeOption(std::span<const std::string>& words) {
  const std::string& word = words.front();
  words = words.subspan(1);
  NameAndValue flag = SplitAtEquals(word);
  if (word.starts_with("-H") && flag.name != "-H")
    flag = {"-H", word.substr(2)};
  Setting setting = {flag.name, flag.name, flag.value.value_or("1")};
  if (word.starts_with("--"))
    std::replace(setting.name.begin() + 2, setting.name.end(), '-', '_');
  const Option* option = FindOption(setting.name);
  if (option == nullptr) {
    return Refuse("unknown option ", setting.typed,
                  "; a program's own options go after its name");
  }
  size_t wanted = option->values;
  if (flag.value) {
    if (wanted == 0) return Refuse(setting.typed, " takes no value");
    --wanted;
  }
  if (words.size() < wanted) {
    return Refuse(setting.typed, " needs ",
                  option->values == 1 ? "a value" : "two values");
  }
  if (wanted > 0) setting.value = words.front();
  words = words.subspan(wanted);
  return setting;
}

// Applies the settings of one source. `job` says which of them mean anything.
absl::Status Apply(std::vector<Setting> settings, const RunOptions& job,
                   Draft& draft) {
  using enum Option::Role;
  std::ranges::stable_partition(settings, [](const Setting& setting) {
    const Option* option = FindOption(setting.name);
    return option == nullptr || option->role != kSwitch;
  });
  for (const Setting& setting : settings) {
    const Option* option = FindOption(setting.name);
    const Option::Role role = option == nullptr ? kPlain : option->role;
    const bool idle =
        !job.elastic() && (role == kElastic || role == kRestartLimit);
    if (idle && role == kRestartLimit && !job.horovod) {
      return Refuse(setting.typed,
                    " is for elastic jobs: give --min-np, --max-np or "
                    "--host-discovery-script too");
    }
    if (option != nullptr && option->apply != nullptr && !idle) {
      absl::Status status = option->apply(setting, draft);
      if (!status.ok()) return status;
    } else if (std::ranges::count(draft.ignored, setting.typed) == 0) {
      draft.ignored.push_back(setting.typed);
    }
  }
  return absl::OkStatus();
}

absl::Status ReadHosts(Draft& draft) {
  if (!draft.host_list && !draft.host_file) return absl::OkStatus();
  if ((draft.host_list && draft.host_file) || draft.discovery_script) {
    return Refuse(
        "give only one of -H, --hostfile and --host-discovery-script");
  }
  absl::StatusOr<std::vector<HostSlots>> hosts =
      draft.host_list
          ? ReadListedHosts(*draft.host_list, draft.slots_per_host)
          : ReadHostFile(draft.host_file.value_or(""), draft.slots_per_host);
  if (!hosts.ok()) return hosts.status();
  draft.hosts = *std::move(hosts);
  return absl::OkStatus();
}

absl::Status FitToHosts(Draft& draft) {
  if (draft.hosts.empty()) return absl::OkStatus();
  // A job of fixed size does not even reach a host that it has no use for.
  const int most =
      draft.elastic() ? kMaxSlots : draft.ranks.value_or(kMaxSlots);
  int slots = 0;
  for (HostSlots& entry : draft.hosts) {
    entry.slots = std::min(entry.slots, most - slots);
    slots += entry.slots;
  }
  const int needed = draft.min_ranks.value_or(draft.ranks.value_or(1));
  if (slots < needed) {
    return Refuse("too few slots: the job needs ", needed, ", and ",
                  draft.host_file.value_or("-H"), " lists ", slots);
  }
  if (!draft.elastic()) draft.ranks = slots;
  return absl::OkStatus();
}

absl::Status CheckOrder(std::string_view low_name, std::optional<int> low,
                        std::string_view high_name, std::optional<int> high) {
  if (!low || !high || *low <= *high) return absl::OkStatus();
  return Refuse(low_name, " ", *low, " is more than ", high_name, " ", *high);
}

absl::Status Finish(Draft& draft) {
  for (const std::string& flag : draft.silenced) {
    draft.coordinator_flags[flag] = "0";
  }
  absl::Status status = FinishNode(draft);
  status.Update(ReadHosts(draft));
  status.Update(FitToHosts(draft));
  if (!draft.ranks && !draft.elastic()) {
    status.Update(Refuse("-np N is required, before the program"));
  }
  if (draft.command.empty()) status.Update(Refuse("no program to run"));
  status.Update(
      CheckOrder("--min-np", draft.min_ranks, "--max-np", draft.max_ranks));
  status.Update(CheckOrder("--min-np", draft.min_ranks, "-np", draft.ranks));
  status.Update(CheckOrder("-np", draft.ranks, "--max-np", draft.max_ranks));
  // A process group of torch.distributed cannot change its members, and
  // libraries that see LOCAL_RANK would wrap a Horovod program's model in DDP.
  if (draft.elastic() || draft.horovod) draft.torchrun_variables = false;
  if (!status.ok() || !draft.horovod) return status;
  absl::StatusOr<std::string> path = HorovodPythonPath();
  if (!path.ok()) return Refuse("--horovod: ", path.status().message());
  draft.environment["PYTHONPATH"] = *std::move(path);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RunOptions> ParseRunOptions(std::span<const std::string> words) {
  // The flags alone say what kind of job it is, and where its config file is.
  Draft outline;
  std::vector<Setting> flags;
  while (!words.empty() && words.front().starts_with('-')) {
    if (words.front() == "--") {
      words = words.subspan(1);
      break;
    }
    absl::StatusOr<Setting> flag = TakeOption(words);
    if (!flag.ok()) return flag.status();
    if (const auto apply = FindOption(flag->name)->apply) {
      if (absl::Status status = apply(*flag, outline); !status.ok()) {
        return status;
      }
    }
    if (outline.request != RunOptions::Request::kJob) {
      return RunOptions{.request = outline.request};
    }
    flags.push_back(*std::move(flag));
  }
  absl::StatusOr<std::vector<Setting>> config = std::vector<Setting>();
  if (outline.config_file) config = ReadConfigFile(*outline.config_file);
  if (!config.ok()) return config.status();

  Draft draft;
  draft.command.assign(words.begin(), words.end());
  // The weakest source first.
  absl::Status status = Apply(ReadHorovodEnvironment(), outline, draft);
  if (!outline.ranks && !outline.elastic() && !outline.host_list &&
      !outline.host_file) {
    status.Update(Apply(ReadKubeflowEnvironment(), outline, draft));
  }
  status.Update(Apply(*std::move(config), outline, draft));
  status.Update(Apply(std::move(flags), outline, draft));
  if (status.ok()) status = Finish(draft);
  if (!status.ok()) return status;
  return static_cast<RunOptions&&>(draft);
}

absl::StatusOr<RunOptions> ParseHostOptions(
    std::span<const std::string> words) {
  constexpr std::array kKnown = {"-h", "-H", "--hostfile",
                                 "-p", "-i", "--network_interface"};
  Draft draft;
  while (!words.empty()) {
    const std::string word = words.front();
    const absl::StatusOr<Setting> flag = TakeOption(words);
    const Option* const option =
        flag.ok() ? FindOption(flag->name) : FindOption(word);
    if (std::ranges::count(kKnown, option, FindOption) == 0)
      return Refuse("unknown option ", word);
    if (!flag.ok()) return flag.status();
    if (absl::Status status = option->apply(*flag, draft); !status.ok())
      return status;
  }
  if (absl::Status status = ReadHosts(draft); !status.ok()) return status;
  return static_cast<RunOptions&&>(draft);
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
