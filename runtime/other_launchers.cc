#include "runtime/other_launchers.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "coordinator/address.h"
#include "coordinator/options.h"
#include "runtime/variables.h"

namespace halay {
namespace {

// Below the ports that the kernel hands out, and those of torch.distributed.
constexpr int kFirstPort = 20000;
constexpr int kPorts = 9000;

struct Launch {
  // Names of variables. The last two may be unset.
  const char* rank;
  const char* size;
  const char* local_rank = "";
  const char* local_size = "";

  std::string job;         // The same for all ranks.
  std::string first_host;  // Empty if the launcher does not say.
};

const char* FirstSet(const char* preferred, const char* otherwise) {
  return IsSet(preferred) ? preferred : otherwise;
}

// Of a list such as "gpu[03-07,09]a,cpu1": each bracket gives its first number.
std::string FirstSlurmHost(std::string_view list) {
  std::string host;
  while (!list.empty() && list.front() != ',') {
    if (absl::ConsumePrefix(&list, "[")) {
      host += list.substr(0, list.find_first_of("-,]"));
      list.remove_prefix(std::min(list.find(']'), list.size() - 1) + 1);
    } else {
      host += list.front();
      list.remove_prefix(1);
    }
  }
  return host;
}

// From counts such as "2(x3),1", of the node with that index.
absl::Status ReadSlurmTasks(const Launch& launch, int& local_size) {
  const char* const name =
      FirstSet("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE");
  int node = 0;
  absl::Status status = ReadNumber("SLURM_NODEID", 0, INT_MAX, node);
  if (!status.ok()) return status;
  if (!IsSet(name)) {
    return absl::InvalidArgumentError(absl::StrCat(
        launch.local_rank, " is set, but ",
        *launch.local_size != '\0' ? launch.local_size : name, " is not"));
  }
  for (const std::string_view run : absl::StrSplit(Variable(name), ',')) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(absl::StripSuffix(run, ")"), "(x");
    int nodes = 1;
    if (!absl::SimpleAtoi(parts.first, &local_size) || local_size < 1 ||
        (!parts.second.empty() && !absl::SimpleAtoi(parts.second, &nodes)) ||
        nodes < 1) {
      break;
    }
    if (node < nodes) return absl::OkStatus();
    node -= nodes;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      name, " is \"", Variable(name), "\", which has no count for this node"));
}

// MPICH names no job, but a host's ranks all have a socket to the same proxy.
std::string MpichJob() {
  ucred proxy = {.pid = getppid()};
  socklen_t size = sizeof(proxy);
  if (int socket = 0; absl::SimpleAtoi(Variable("PMI_FD"), &socket)) {
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &proxy, &size);
  }
  return absl::StrCat(proxy.pid);
}

// The innermost launcher comes first: any of the others may run under Slurm.
std::optional<Launch> Recognize() {
  if (IsSet("RANK") && IsSet("WORLD_SIZE") && IsSet("MASTER_ADDR")) {
    return Launch{"RANK",
                  "WORLD_SIZE",
                  "LOCAL_RANK",
                  "LOCAL_WORLD_SIZE",
                  absl::StrCat("torch ", Variable("MASTER_PORT")),
                  std::string(Variable("MASTER_ADDR"))};
  }
  if (IsSet("HOROVOD_RANK") && IsSet("HOROVOD_GLOO_RENDEZVOUS_PORT")) {
    return Launch{
        "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK",
        "HOROVOD_LOCAL_SIZE",
        absl::StrCat("horovodrun ", Variable("HOROVOD_GLOO_RENDEZVOUS_PORT"))};
  }
  if (IsSet("OMPI_COMM_WORLD_RANK") && IsSet("OMPI_COMM_WORLD_SIZE")) {
    return Launch{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                  "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
                  absl::StrCat("Open MPI ",
                               Variable(FirstSet("PMIX_NAMESPACE",
                                                 "OMPI_MCA_ess_base_jobid")))};
  }
  // Slurm sets the first two as well.
  if (IsSet("PMI_RANK") && IsSet("PMI_SIZE") && IsSet("MPI_LOCALRANKID")) {
    // Proxies differ between hosts, and the port must not.
    const bool one_host = Variable("MPI_LOCALNRANKS") == Variable("PMI_SIZE");
    return Launch{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
                  absl::StrCat("MPICH ", one_host ? MpichJob() : "")};
  }
  if (IsSet("PET_NODE_RANK") && IsSet("PET_NNODES")) {
    return Launch{.rank = "PET_NODE_RANK",
                  .size = "PET_NNODES",
                  .job = absl::StrCat("Kubeflow ", Variable("PET_MASTER_PORT")),
                  .first_host = std::string(Variable("PET_MASTER_ADDR"))};
  }
  // A batch script has the variables of its tasks, but runs alone, and so does
  // a program typed into the shell of srun --pty.
  if (IsSet("SLURM_PTY_PORT") && isatty(STDIN_FILENO) != 0) return std::nullopt;
  const char* const step = FirstSet("SLURM_STEP_ID", "SLURM_STEPID");
  const char* const tasks = FirstSet("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS");
  if (IsSet("SLURM_PROCID") && IsSet(tasks) &&
      (IsSet(step) || Variable("ENVIRONMENT") != "BATCH")) {
    return Launch{.rank = "SLURM_PROCID",
                  .size = tasks,
                  .local_rank = "SLURM_LOCALID",
                  .job = absl::StrCat("Slurm ", Variable("SLURM_JOB_ID"), ".",
                                      Variable(step)),
                  .first_host = FirstSlurmHost(Variable(
                      FirstSet("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST")))};
  }
  return std::nullopt;
}

}  // namespace

absl::Status ReadOtherLauncher(SessionOptions& options) {
  const std::optional<Launch> launch = Recognize();
  if (!launch) return absl::OkStatus();
  absl::Status status =
      ReadNumber(launch->size, 1, coordinator::kMaxRanks, options.size);
  if (!status.ok() || options.size == 1) return status;
  status.Update(ReadNumber(launch->rank, 0, options.size - 1, options.rank));
  if (!status.ok()) return status;

  coordinator::Address first = {
      .host = launch->first_host,
      .port = kFirstPort +
              static_cast<int>(
                  static_cast<uint32_t>(absl::ComputeCrc32c(launch->job)) %
                  kPorts)};
  const bool on_loopback = first.host == "localhost" || first.IsLoopback();
  options.local_rank = on_loopback ? options.rank : 0;
  status.Update(
      ReadNumber(launch->local_rank, 0, options.size - 1, options.local_rank));
  if (!status.ok()) return status;
  // It is never guessed, since ranks that disagreed would wait for each other.
  options.local_size = on_loopback ? options.size : 1;
  if (IsSet(launch->local_size)) {
    status = ReadNumber(launch->local_size, options.local_rank + 1,
                        options.size, options.local_size);
  } else if (IsSet(launch->local_rank) && !on_loopback) {
    status = ReadSlurmTasks(*launch, options.local_size);
  }

  options.hosted_job = launch->job;
  if (options.coordinator.empty() && options.local_size < options.size &&
      !first.host.empty()) {
    options.coordinator = first.ToString();
  }
  return status;
}

}  // namespace halay
