#include "tools/launcher/commands.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/launch_contract.h"
#include "runtime/network/interfaces.h"
#include "runtime/setting_variables.h"
#include "tools/launcher/console.h"
#include "tools/launcher/horovod_environment.h"

namespace halay::launcher {
namespace {

// How long ranks wait for a coordinator's successor.
constexpr const char* kRestartSeconds = "30";

// Set for each rank unless the user has set them.
constexpr auto kRankDefaults =
    std::to_array<std::pair<const char*, const char*>>({
        // Python would hold back output, now that it goes to a pipe.
        {"PYTHONUNBUFFERED", "1"},
        // UCX would claim SIGHUP and the signals of a crash as it loads.
        {"UCX_DEBUG_SIGNO", "0"},
        {"UCX_HANDLE_ERRORS", "none"},
    });

// What torch.distributed's env:// rendezvous reads, and its programs do.
void AddTorchrunVariables(int rank, int size, const Seating::Seat& seat,
                          const coordinator::Address& master,
                          Command& command) {
  command.environment.insert(
      {{"RANK", absl::StrCat(rank)},
       {"WORLD_SIZE", absl::StrCat(size)},
       {"LOCAL_RANK", absl::StrCat(seat.local_rank)},
       {"LOCAL_WORLD_SIZE", absl::StrCat(seat.local_size)},
       {"GROUP_RANK", absl::StrCat(seat.host_index)},
       {"MASTER_ADDR", master.host},
       {"MASTER_PORT", absl::StrCat(master.port)},
       // Rank 0 would leave the store to an outer agent.
       {"TORCHELASTIC_USE_AGENT_STORE", std::nullopt}});
}

void AddNetworkVariables(const Place& place, Command& command) {
  // Over SSH the launcher's own name for itself must not reach another host.
  if (!place.launcher_address.empty())
    command.environment[kHostVariable] = place.name;
  if (!place.name.empty()) command.defaults[kHostVariable] = place.name;
  if (place.interface.empty()) return;
  command.defaults.insert(
      {{"UCX_NET_DEVICES",
        network::UcxDevices(place.interface, place.rdma_ports)},
       {"NCCL_SOCKET_IFNAME", "=" + place.interface},
       {"GLOO_SOCKET_IFNAME", place.interface}});
}

}  // namespace

Command CoordinatorCommand(const RunOptions& options,
                           const std::optional<std::string>& token,
                           const std::string& failure_report) {
  Command command = {.arguments = {PreferSibling("halay-coordinator")}};
  std::vector<std::string>& words = command.arguments;
  for (const auto& [flag, value] : options.coordinator_flags) {
    words.insert(words.end(), {flag, value});
  }
  words.insert(words.end(),
               {"--heartbeat_timeout", absl::StrCat(options.heartbeat_seconds),
                "--restart_timeout", kRestartSeconds, "--failure_report",
                failure_report});
  if (token) command.environment[kTokenVariable] = token;
  return command;
}

std::string RankTag(int slot) { return absl::StrCat("[", slot, "] "); }

Command RankCommand(const RunOptions& options, const JobFacts& job, int slot,
                    int incarnation, const Place& place) {
  const Share& share = place.share;
  coordinator::Address coordinator = job.coordinator;
  if (!place.launcher_address.empty())
    coordinator.host = place.launcher_address;
  // A replacement would begin in the middle of the input.
  const bool reads = slot == 0 && incarnation == 0 && isatty(STDIN_FILENO) == 0;
  Command command = {
      .arguments = options.command,
      .environment = {{kRankVariable, absl::StrCat(slot)},
                      {kSizeVariable, absl::StrCat(job.size)},
                      {kLocalRankVariable, absl::StrCat(place.seat.local_rank)},
                      {kLocalSizeVariable, absl::StrCat(place.seat.local_size)},
                      {kCoordinatorVariable, coordinator.ToString()},
                      {kThreadsVariable, absl::StrCat(share.threads)},
                      {kFailureFdVariable, absl::StrCat(job.failure_fd)},
                      {kElasticVariable, std::nullopt},
                      {kIncarnationVariable, std::nullopt},
                      {kJobIdVariable, std::nullopt},
                      {kTerminalColumnsVariable, std::nullopt}},
      .stdin_fd = reads ? STDIN_FILENO : -1,
      .failure_fd = job.failure_fd};
  if (job.token) command.environment[kTokenVariable] = job.token;
  if (options.elastic()) {
    command.environment[kElasticVariable] = "1";
    command.environment[kIncarnationVariable] = absl::StrCat(incarnation);
    command.environment[kJobIdVariable] = job.id;
  }
  command.environment.insert(options.environment.begin(),
                             options.environment.end());
  AddHorovodVariables(slot, job.size, place.seat, options.elastic(), command);
  if (job.master)
    AddTorchrunVariables(slot, job.size, place.seat, *job.master, command);
  AddNetworkVariables(place, command);
  if (options.timeline) {
    command.environment[kTimelineVariable] = options.timeline;
  }
  if (options.bind) command.cpus = share.cpus;
  if (const std::optional<int> columns = TerminalColumns()) {
    command.environment[kTerminalColumnsVariable] = absl::StrCat(
        std::max(1, *columns - static_cast<int>(RankTag(slot).size())));
  }
  command.defaults["OMP_NUM_THREADS"] = absl::StrCat(share.threads);
  command.defaults.insert(kRankDefaults.begin(), kRankDefaults.end());
  return command;
}

}  // namespace halay::launcher
