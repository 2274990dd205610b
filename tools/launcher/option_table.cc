#include "tools/launcher/option_table.h"

#include <array>
#include <cstdint>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "runtime/launch_contract.h"
#include "runtime/setting_variables.h"
#include "tools/launcher/host_list.h"

namespace halay::launcher {
namespace {

constexpr int kShortestHeartbeatSeconds = 3;
constexpr int kLargeNumber = 1'000'000;
constexpr int kLastPort = 65535;
constexpr int kYearSeconds = 365 * 24 * 3600;
constexpr const char* kFusionThreshold = "--fusion_threshold";
constexpr const char* kStallWarning = "--stall_warning";
constexpr const char* kStallTimeout = "--stall_timeout";

template <auto kField, auto kValue>
absl::Status Set(const Setting& /*setting*/, Draft& draft) {
  draft.*kField = kValue;
  return absl::OkStatus();
}

template <auto kField, int kLeast, int kMost>
absl::Status Number(const Setting& setting, Draft& draft) {
  return setting.ToNumber(kLeast, kMost, draft.*kField);
}

template <auto kField>
absl::Status Path(const Setting& setting, Draft& draft) {
  return setting.ToPath(draft.*kField);
}

template <auto kField>
absl::Status FileName(const Setting& setting, Draft& draft) {
  return setting.ToFileName(draft.*kField);
}

absl::Status Tell(const std::string& flag, const std::string& value,
                  Draft& draft) {
  draft.coordinator_flags[flag] = value;
  draft.silenced.erase(flag);
  return absl::OkStatus();
}

absl::Status ForCoordinator(const Setting& setting, Draft& draft) {
  return Tell(setting.name, setting.value, draft);
}

// Horovod's settings are judged here: the coordinator would name its own flag.

absl::Status FusionBytes(const Setting& setting, Draft& draft) {
  uint64_t bytes = 0;
  if (!absl::SimpleAtoi(setting.value, &bytes)) {
    return Refuse(setting.typed, " must be a whole number of bytes, not '",
                  setting.value, "'");
  }
  return Tell(kFusionThreshold, absl::StrCat(bytes), draft);
}

absl::Status FusionMebibytes(const Setting& setting, Draft& draft) {
  double size = 0;
  if (!absl::SimpleAtod(setting.value, &size) || !(size >= 0) ||
      size > kLargeNumber) {
    return Refuse(setting.typed, " must be a number from 0 to ", kLargeNumber,
                  ", not '", setting.value, "'");
  }
  return Tell(kFusionThreshold,
              absl::StrCat(static_cast<uint64_t>(size * (1 << 20))), draft);
}

template <const char* const& kFlag>
absl::Status StallSeconds(const Setting& setting, Draft& draft) {
  int seconds = 0;
  const absl::Status status = setting.ToNumber(0, kYearSeconds, seconds);
  return status.ok() ? Tell(kFlag, absl::StrCat(seconds), draft) : status;
}

template <bool kEnables>
absl::Status StallCheck(const Setting& setting, Draft& draft) {
  bool given = false;
  absl::Status status = setting.ToBool(given);
  draft.silenced.clear();
  if (given != kEnables) draft.silenced = {kStallWarning, kStallTimeout};
  return status;
}

absl::Status GracePeriod(const Setting& setting, Draft& draft) {
  absl::Status status = setting.ToDuration(draft.grace_period);
  draft.saving_period = draft.grace_period;
  return status;
}

absl::Status ElasticTimeout(const Setting& setting, Draft& draft) {
  return setting.ToDuration(draft.elastic_timeout);
}

absl::Status StartTimeout(const Setting& setting, Draft& draft) {
  int seconds = 0;
  absl::Status status = setting.ToNumber(1, kLongestStartSeconds, seconds);
  draft.start_timeout = absl::Seconds(seconds);
  draft.environment[kStartTimeoutVariable] = absl::StrCat(seconds);
  return status;
}

absl::Status HorovodTimeline(const Setting& setting, Draft& draft) {
  // Or else a session would fall back on a value that has been overridden.
  draft.environment[kHorovodTimelineVariable] = setting.value;
  if (setting.value != kTimelineOnDemand) return setting.ToPath(draft.timeline);
  draft.timeline.reset();
  return absl::OkStatus();
}

template <auto kField>
absl::Status Text(const Setting& setting, Draft& draft) {
  draft.*kField = setting.value;
  return absl::OkStatus();
}

absl::Status NodeRanks(const Setting& setting, Draft& draft) {
  draft.node_ranks = setting;
  return absl::OkStatus();
}

absl::Status SshPort(const Setting& setting, Draft& draft) {
  return setting.ToNumber(1, kLastPort, draft.ssh.port);
}

absl::Status SshIdentity(const Setting& setting, Draft& draft) {
  return setting.ToFileName(draft.ssh.identity_file);
}

absl::Status Export(const Setting& setting, Draft& draft) {
  const size_t equals = setting.value.find('=');
  const std::string name = setting.value.substr(0, equals);
  if (name.empty()) return Refuse(setting.typed, " needs NAME or NAME=VALUE");
  // It would be on a command line.
  if (name == kTokenVariable) {
    return Refuse("every rank gets ", kTokenVariable, " without ",
                  setting.typed, "; to choose it, export it");
  }
  const char* const inherited = std::getenv(name.c_str());
  if (equals == std::string::npos && inherited == nullptr) {
    return Refuse(setting.typed, " ", name, ": that variable is not set");
  }
  draft.environment[name] = equals == std::string::npos
                                ? inherited
                                : setting.value.substr(equals + 1);
  return absl::OkStatus();
}

absl::Status Interfaces(const Setting& setting, Draft& draft) {
  if (setting.value.empty()) return Refuse(setting.typed, " needs a name");
  std::string& names = draft.environment["NCCL_SOCKET_IFNAME"];
  absl::StrAppend(&names, names.empty() ? "" : ",", setting.value);
  for (const std::string_view name :
       absl::StrSplit(setting.value, ',', absl::SkipEmpty())) {
    draft.interfaces.emplace_back(name);
  }
  return absl::OkStatus();
}

absl::Status Tcp(const Setting& /*setting*/, Draft& draft) {
  draft.environment["NCCL_IB_DISABLE"] = "1";
  return absl::OkStatus();
}

using enum Option::Role;
using enum RunOptions::Request;

constexpr auto kOptions = std::to_array<Option>({
    {"-h --help", 0, Set<&Draft::request, kHelp>},
    {"-v --version", 0, Set<&Draft::request, kVersion>},
    {"-cb --check_build", 0, Set<&Draft::request, kBuild>},

    {"-np --num_proc", 1, Number<&Draft::ranks, 1, kMaxSlots>},
    {"-H --hosts", 1, Text<&Draft::host_list>},
    {"-hostfile --hostfile", 1, FileName<&Draft::host_file>},
    {"--config_file", 1, FileName<&Draft::config_file>},
    {"--horovod", 0, Set<&Draft::horovod, true>},
    {"--no_bind", 0, Set<&Draft::bind, false>},
    {"--no_torchrun_env", 0, Set<&Draft::torchrun_variables, false>},
    {"--grace_period", 1, GracePeriod},
    {"--start_timeout HOROVOD_START_TIMEOUT", 1, StartTimeout},
    {"--network_interface --network_interfaces", 1, Interfaces},
    {"--tcp", 0, Tcp},
    {"-x", 1, Export},
    {"-p --ssh_port", 1, SshPort},
    {"-i --ssh_identity_file", 1, SshIdentity},

    {"--nnodes PET_NNODES", 1, Number<&Draft::nodes, 1, kMaxSlots>},
    {"--node_rank PET_NODE_RANK", 1, Number<&Draft::node_index, 0, kMaxSlots>},
    {"--nproc_per_node PET_NPROC_PER_NODE", 1, NodeRanks},
    {"--coordinator", 1, Text<&Draft::coordinator>},
    {"--external_coordinator", 0, Set<&Draft::external_coordinator, true>},
    {"--master_addr PET_MASTER_ADDR", 1, Text<&Draft::master_address>},
    {"--master_port PET_MASTER_PORT", 1,
     Number<&Draft::master_port, 1, kLastPort>},

    {"--output_filename", 1, Path<&Draft::log_folder>},
    {"-prefix-timestamp --prefix_output_with_timestamp", 0,
     Set<&Draft::timestamps, true>},
    {"--timeline", 1, Path<&Draft::timeline>},
    {"--timeline_filename HOROVOD_TIMELINE timeline.filename", 1,
     HorovodTimeline},
    {"--failure_report", 1, Path<&Draft::failure_report>},

    {"--fusion_threshold --stall_warning --stall_timeout --metrics", 1,
     ForCoordinator},
    {"HOROVOD_FUSION_THRESHOLD", 1, FusionBytes},
    {"--fusion_threshold_mb params.fusion_threshold_mb", 1, FusionMebibytes},
    {"--heartbeat_timeout", 1,
     Number<&Draft::heartbeat_seconds, kShortestHeartbeatSeconds,
            kLargeNumber>},
    {"--stall_check_warning_time_seconds HOROVOD_STALL_CHECK_TIME_SECONDS "
     "stall_check.warning_time_seconds",
     1, StallSeconds<kStallWarning>},
    {"--stall_check_shutdown_time_seconds HOROVOD_STALL_SHUTDOWN_TIME_SECONDS "
     "stall_check.shutdown_time_seconds",
     1, StallSeconds<kStallTimeout>},
    {"--stall_check stall_check.enabled", 0, StallCheck<true>, kSwitch},
    {"--no_stall_check HOROVOD_STALL_CHECK_DISABLE", 0, StallCheck<false>,
     kSwitch},

    {"--min_np --min_num_proc", 1, Number<&Draft::min_ranks, 1, kMaxSlots>},
    {"--max_np --max_num_proc", 1, Number<&Draft::max_ranks, 1, kMaxSlots>},
    {"--host_discovery_script", 1, FileName<&Draft::discovery_script>},
    {"--slots_per_host --slots", 1,
     Number<&Draft::slots_per_host, 1, kMaxSlots>, kElastic},
    {"--elastic_timeout HOROVOD_ELASTIC_TIMEOUT", 1, ElasticTimeout, kElastic},
    {"--max_restarts --reset_limit", 1,
     Number<&Draft::max_restarts, 0, kLargeNumber>, kRestartLimit},

    {"--verbose --disable_cache --gloo --mpi --jsrun "
     "--hierarchical_allreduce --no_hierarchical_allreduce "
     "--hierarchical_allgather --no_hierarchical_allgather "
     "--torus_allreduce --no_torus_allreduce --autotune --no_autotune "
     "--timeline_mark_cycles --no_timeline_mark_cycles "
     "--mpi_threads_disable --no_mpi_threads_disable "
     "--log_with_timestamp --log_without_timestamp "
     "--log_hide_timestamp --no_log_hide_timestamp",
     0},
    {"--cycle_time_ms --cache_capacity "
     "--autotune_log_file --autotune_warmup_samples "
     "--autotune_steps_per_sample --autotune_bayes_opt_max_samples "
     "--autotune_gaussian_process_noise --mpi_args --binding_args "
     "--num_nccl_streams --thread_affinity --gloo_timeout_seconds --log_level",
     1},
    {"--blacklist_cooldown_range", 2},
});

}  // namespace

const Option* FindOption(std::string_view name) {
  for (const Option& option : kOptions) {
    for (const std::string_view known : absl::StrSplit(option.names, ' ')) {
      if (known == name) return &option;
    }
  }
  return nullptr;
}

}  // namespace halay::launcher
