#include "tools/launcher/kubernetes/command.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"
#include "runtime/launch_contract.h"
#include "runtime/setting_variables.h"
#include "tools/launcher/flag_words.h"
#include "tools/launcher/host_list.h"
#include "tools/launcher/kubernetes/manifests.h"
#include "tools/launcher/secrets.h"
#include "tools/launcher/setting.h"

namespace halay::launcher::kubernetes {
namespace {

constexpr std::string_view kUsage =
    R"(Usage: halay k8s --nodes N --gpus-per-node G --image I [OPTIONS] -- COMMAND...

Prints the Kubernetes objects that run COMMAND as one job, with a new token in
a Secret. Pipe them to `kubectl create -f -`.

Options (- and _ are the same):
  --nodes N               Worker pods (default 1)
  --gpus-per-node G       GPUs of each (default 0)
  --ranks-per-node K      Ranks of each (default: one a GPU, or else one)
  --image I               It must have halay on its PATH
  --name NAME             Names the objects (default halay)
  --namespace NAME        Default: kubectl's
  --claim NAME[:PATH]     A PersistentVolumeClaim that all pods mount and work
                          in (default path /fsx)
  --cpus AMOUNT           Requested for each pod (default: one a rank)
  --memory AMOUNT         Each pod's limit, such as 200Gi
  --efa-per-node E        EFA devices of each pod, on EKS
  --secret NAME           Your own Secret, with the key `token`
  --service-account NAME  The pods' account
  --max-restarts R        Failures of a pod before the job fails (default 10)
  --heartbeat-timeout, --stall-warning, --stall-timeout SECONDS
                          As for halay run
  -x NAME[=VALUE]         A variable for every rank
)";

// So that NAME-coordinator is a DNS label too.
constexpr size_t kLongestName = 51;

absl::Status TakeName(const Setting& setting, std::string& name) {
  name = setting.value;
  const auto fits = [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-';
  };
  if (name.size() <= kLongestName && std::ranges::all_of(name, fits) &&
      absl::ascii_islower(name.front()) && name.back() != '-') {
    return absl::OkStatus();
  }
  return Refuse(setting.typed, " is '", name, "', but must be up to ",
                kLongestName,
                " lower-case letters, digits and hyphens, begin with a letter "
                "and not end in a hyphen");
}

// The API server would refuse the Job, but only after it has made the rest.
absl::Status TakeQuantity(const Setting& setting, std::string& quantity) {
  quantity = setting.value;
  const size_t digits =
      std::min(quantity.find_first_not_of("0123456789."), quantity.size());
  constexpr auto kUnits = std::to_array<std::string_view>(
      {"", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"});
  if (digits > 0 && std::ranges::count(kUnits, quantity.substr(digits)) > 0)
    return absl::OkStatus();
  return Refuse(setting.typed, " is '", quantity,
                "', but must be a quantity such as 8, 500m or 200Gi");
}

absl::Status TakeClaim(const Setting& setting, JobSpec& job) {
  const size_t colon = setting.value.find(':');
  job.claim = setting.value.substr(0, colon);
  if (colon != std::string::npos) job.mount = setting.value.substr(colon + 1);
  if (job.mount == "/tmp" || job.mount == "/dev/shm")
    return Refuse("each pod has its own ", job.mount,
                  "; mount the claim elsewhere");
  if (!job.claim.empty() && job.mount.starts_with('/')) return absl::OkStatus();
  return Refuse(setting.typed, " takes NAME or NAME:/PATH");
}

absl::Status TakeVariable(const Setting& setting, JobSpec& job) {
  const auto [name, given] = SplitAtEquals(setting.value);
  for (const char* taken : {"", "RANKS", "NODES", "JOB_COMPLETION_INDEX",
                            kTokenVariable, kTokenFileVariable}) {
    if (name == taken) return Refuse("-x cannot set '", name, "'");
  }
  if (given) {
    job.environment[name] = *given;
  } else if (const char* value = std::getenv(name.c_str())) {
    job.environment[name] = value;
  } else {
    return Refuse("-x ", name, ": it is not set here; give NAME=VALUE");
  }
  return absl::OkStatus();
}

absl::Status Apply(const Setting& setting, JobSpec& job) {
  const std::string& name = setting.name;
  if (setting.value.empty()) return Refuse(setting.typed, " needs a value");
  for (const auto& [flag, text] :
       {std::pair("--image", &job.image),
        {"--namespace", &job.name_space},
        {"--secret", &job.secret},
        {"--service-account", &job.service_account}}) {
    if (name != flag) continue;
    *text = setting.value;
    return absl::OkStatus();
  }
  for (const auto& [flag, number] :
       {std::pair("--gpus-per-node", &job.gpus_per_node),
        {"--efa-per-node", &job.efa_per_node},
        {"--max-restarts", &job.max_restarts}}) {
    if (name == flag) return setting.ToNumber(0, kMaxSlots, *number);
  }
  for (const auto& [flag, least, seconds] :
       {std::tuple("--heartbeat-timeout", 3, &job.heartbeat_seconds),
        {"--stall-warning", 0, &job.stall_warning_seconds},
        {"--stall-timeout", 0, &job.stall_timeout_seconds}}) {
    if (name == flag)
      return setting.ToNumber(least, kLongestStartSeconds, *seconds);
  }
  if (name == "--cpus") return TakeQuantity(setting, job.cpus);
  if (name == "--memory") return TakeQuantity(setting, job.memory);
  if (name == "--nodes") return setting.ToNumber(1, kMaxSlots, job.nodes);
  if (name == "--ranks-per-node")
    return setting.ToNumber(1, kMaxSlots, job.ranks_per_node);
  if (name == "--name") return TakeName(setting, job.name);
  if (name == "--claim") return TakeClaim(setting, job);
  if (name == "-x") return TakeVariable(setting, job);
  return Refuse("unknown option ", setting.typed);
}

absl::Status CheckUtf8(const std::string& text) {
  try {
    static_cast<void>(nlohmann::json(text).dump());
    return absl::OkStatus();
  } catch (const nlohmann::json::type_error&) {
    return Refuse("Kubernetes takes only UTF-8, which '", text, "' is not");
  }
}

// Nothing, if the user asks for help.
absl::StatusOr<std::optional<JobSpec>> Parse(
    std::span<const std::string> words) {
  absl::Status status;
  for (const std::string& word : words) status.Update(CheckUtf8(word));
  JobSpec job = {.ranks_per_node = 0};
  while (!words.empty() && words.front().starts_with('-')) {
    if (words.front() == "--") {
      words = words.subspan(1);
      break;
    }
    if (words.front() == "-h" || words.front() == "--help") return std::nullopt;
    const NameAndValue flag = TakeFlag(words);
    Setting setting = {flag.name, flag.name, flag.value.value_or("")};
    std::ranges::replace(setting.name, '_', '-');
    status.Update(Apply(setting, job));
  }
  job.command.assign(words.begin(), words.end());
  for (const auto& [name, value] : job.environment)
    status.Update(CheckUtf8(value));
  // A node may have to boot, and to pull a large image.
  job.environment.try_emplace(kStartTimeoutVariable, "1800");
  if (job.ranks_per_node == 0)
    job.ranks_per_node = std::max(job.gpus_per_node, 1);
  if (job.image.empty()) status.Update(Refuse("--image is required"));
  if (job.command.empty()) status.Update(Refuse("no command follows --"));
  if (job.command.size() > 1 && job.command[0] == "halay" &&
      job.command[1] == "run")
    status.Update(
        Refuse("each pod starts halay run itself; give only the program"));
  if (job.ranks_per_node > kMaxSlots / job.nodes)
    status.Update(Refuse("a job has at most ", kMaxSlots, " ranks"));
  if (!status.ok()) return status;
  return job;
}

void Say(std::string_view line) { std::cerr << "halay k8s: " << line << '\n'; }

// These show only hours later, when a pod is evicted or has ended.
void WarnOfLostWork(const JobSpec& job) {
  if (!job.command.front().ends_with("halay-worker")) return;
  if (job.claim.empty())
    Say("without --claim, the results and checkpoints vanish with the pods");
  const auto has = [&](std::string_view start) {
    return std::ranges::any_of(job.command, [&](const std::string& word) {
      return word.starts_with(start);
    });
  };
  if ((!has("--resume") || has("--resume=false")) && !has("predict"))
    Say("without --resume in the command, an eviction starts the run over");
}

}  // namespace

int PrintManifests(std::span<const std::string> words) {
  absl::StatusOr<std::optional<JobSpec>> parsed = Parse(words);
  if (!parsed.ok()) {
    Say(absl::StrCat(parsed.status().message(), " (see halay k8s --help)"));
    return kExitBadInput;
  }
  std::optional<JobSpec>& job = *parsed;
  if (!job) {
    std::cout << kUsage;
    return 0;
  }
  absl::StatusOr<std::string> token = RandomHex(32);
  if (!token.ok()) {
    Say(token.status().message());
    return kExitFailure;
  }
  job->token = *std::move(token);
  WarnOfLostWork(*job);
  if (std::cout << WriteManifests(*job) << std::flush) return 0;
  Say("cannot write the manifests");
  return kExitFailure;
}

}  // namespace halay::launcher::kubernetes
