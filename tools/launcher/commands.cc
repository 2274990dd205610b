#include "tools/launcher/commands.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/launch_contract.h"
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
void AddTorchrunVariables(int rank, int size, int port, Command& command) {
  command.environment.insert({{"RANK", absl::StrCat(rank)},
                              {"WORLD_SIZE", absl::StrCat(size)},
                              {"LOCAL_RANK", absl::StrCat(rank)},
                              {"LOCAL_WORLD_SIZE", absl::StrCat(size)},
                              {"GROUP_RANK", "0"},
                              {"MASTER_ADDR", "127.0.0.1"},
                              {"MASTER_PORT", absl::StrCat(port)},
                              // Rank 0 would leave the store to an outer agent.
                              {"TORCHELASTIC_USE_AGENT_STORE", std::nullopt}});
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
                    int incarnation, const Share& share) {
  Command command = {
      .arguments = options.command,
      .environment = {{kRankVariable, absl::StrCat(slot)},
                      {kSizeVariable, absl::StrCat(job.size)},
                      {kLocalRankVariable, absl::StrCat(slot)},
                      {kLocalSizeVariable,
                       absl::StrCat(std::max(job.size, slot + 1))},
                      {kCoordinatorVariable, job.coordinator},
                      {kThreadsVariable, absl::StrCat(share.threads)},
                      {kFailureFdVariable, absl::StrCat(job.failure_fd)},
                      {kElasticVariable, std::nullopt},
                      {kIncarnationVariable, std::nullopt},
                      {kJobIdVariable, std::nullopt},
                      {kTerminalColumnsVariable, std::nullopt}},
      // A replacement would begin in the middle of the input.
      .inherits_stdin =
          slot == 0 && incarnation == 0 && isatty(STDIN_FILENO) == 0,
      .failure_fd = job.failure_fd};
  command.arguments.front() = PreferSibling(command.arguments.front());
  if (job.token) command.environment[kTokenVariable] = job.token;
  if (options.elastic()) {
    command.environment[kElasticVariable] = "1";
    command.environment[kIncarnationVariable] = absl::StrCat(incarnation);
    command.environment[kJobIdVariable] = job.id;
  }
  command.environment.insert(options.environment.begin(),
                             options.environment.end());
  AddHorovodVariables(slot, job.size, options.elastic(), command);
  if (job.master_port) {
    AddTorchrunVariables(slot, job.size, *job.master_port, command);
  }
  if (options.timeline) {
    command.environment[kTimelineVariable] = options.timeline;
  }
  if (options.bind) command.cpus = share.cpus;
  if (const std::optional<int> columns = TerminalColumns()) {
    command.environment[kTerminalColumnsVariable] = absl::StrCat(
        std::max(1, *columns - static_cast<int>(RankTag(slot).size())));
  }
  const auto set_default = [&](const char* name, const std::string& value) {
    if (std::getenv(name) == nullptr) command.environment[name] = value;
  };
  set_default("OMP_NUM_THREADS", absl::StrCat(share.threads));
  for (const auto& [name, value] : kRankDefaults) set_default(name, value);
  return command;
}

}  // namespace halay::launcher
