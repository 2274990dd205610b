#include "tools/launcher/node_options.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "runtime/launch_contract.h"
#include "runtime/setting_variables.h"
#include "runtime/variables.h"
#include "tools/launcher/gpus.h"
#include "tools/launcher/host_list.h"

namespace halay::launcher {
namespace {

constexpr int kCoordinatorPort = 29600;

absl::StatusOr<int> CountNodeRanks(const Draft& draft, int nodes) {
  if (!draft.node_ranks) {
    if (draft.ranks && *draft.ranks % nodes == 0) return *draft.ranks / nodes;
    if (draft.ranks)
      return Refuse("-np ", *draft.ranks, " does not divide among ", nodes,
                    " nodes");
    return Refuse("--nnodes needs --nproc_per_node or -np");
  }
  const Setting& setting = *draft.node_ranks;
  int ranks = 1;  // On CPUs, one rank's threads use all the cores.
  if (setting.value == "gpu" || setting.value == "auto") {
    ranks = CountVisibleGpus();
    if (ranks == 0 && setting.value == "gpu")
      return Refuse(setting.typed, " is gpu, but nvidia-smi lists none");
  } else if (setting.value != "cpu") {
    absl::Status status = setting.ToNumber(1, kMaxSlots, ranks);
    if (!status.ok()) return status;
  }
  return std::max(ranks, 1);
}

absl::StatusOr<coordinator::Address> FindCoordinator(const Draft& draft) {
  if (!draft.coordinator) {
    if (draft.master_address && !draft.external_coordinator) {
      return coordinator::Address{*draft.master_address == "localhost"
                                      ? "127.0.0.1"
                                      : *draft.master_address,
                                  kCoordinatorPort};
    }
    return Refuse("a job of several nodes needs --coordinator HOST:PORT");
  }
  absl::StatusOr<coordinator::Address> address =
      coordinator::Address::Parse(*draft.coordinator);
  if (!address.ok())
    return Refuse("--coordinator: ", address.status().message());
  if (address->port == 0)
    return Refuse("--coordinator needs a port other than 0");
  return address;
}

}  // namespace

std::vector<Setting> ReadKubeflowEnvironment() {
  std::vector<Setting> settings;
  if (!IsSet("PET_NNODES")) return settings;
  for (const char* name : {"PET_NNODES", "PET_NODE_RANK", "PET_NPROC_PER_NODE",
                           "PET_MASTER_ADDR", "PET_MASTER_PORT"}) {
    if (IsSet(name))
      settings.push_back({name, name, std::string(Variable(name))});
  }
  return settings;
}

absl::Status FinishNode(Draft& draft) {
  if (!draft.nodes && !draft.node_ranks && !draft.coordinator &&
      !draft.node_index && !draft.external_coordinator) {
    return absl::OkStatus();
  }
  if (draft.elastic() || draft.host_list || draft.host_file) {
    return Refuse(
        "a node's options do not go with -H, --hostfile or an elastic job");
  }
  const int nodes = draft.nodes.value_or(1);
  const absl::StatusOr<int> ranks = CountNodeRanks(draft, nodes);
  if (!ranks.ok()) return ranks.status();
  if (draft.ranks && *draft.ranks != nodes * *ranks) {
    return Refuse("-np is ", *draft.ranks, ", but ", nodes, " nodes of ",
                  *ranks, " ranks make ", nodes * *ranks);
  }
  draft.ranks = nodes * *ranks;
  if (nodes > 1 && !draft.node_index)
    return Refuse("--nnodes needs --node_rank");
  if (draft.node_index >= nodes) {
    return Refuse("there is no --node_rank ", *draft.node_index, " among ",
                  nodes, " nodes, which count from 0");
  }
  if (nodes == 1 && !draft.external_coordinator) return absl::OkStatus();

  const absl::StatusOr<coordinator::Address> coordinator =
      FindCoordinator(draft);
  if (!coordinator.ok()) return coordinator.status();
  if (!IsSet(kTokenVariable) && !IsSet(kTokenFileVariable)) {
    return Refuse("a job of several nodes needs a secret; give each the same ",
                  kTokenVariable, " or ", kTokenFileVariable,
                  ", such as the output of `openssl rand -hex 32`");
  }
  int seconds = 0;
  if (!draft.environment.contains(kStartTimeoutVariable)) {
    absl::Status status =
        ReadNumber(kStartTimeoutVariable, 1, kLongestStartSeconds, seconds);
    if (!status.ok()) return status;
  }
  if (seconds > 0) draft.start_timeout = absl::Seconds(seconds);
  draft.node = {.count = nodes,
                .index = draft.node_index.value_or(0),
                .ranks = *ranks,
                .coordinator = *coordinator,
                .master = {draft.master_address.value_or(coordinator->host),
                           draft.master_port}};
  draft.node->starts_coordinator =
      draft.node->index == 0 && !draft.external_coordinator;
  // Nothing else says which host has rank 0.
  if (draft.external_coordinator && !draft.master_address)
    draft.torchrun_variables = false;
  return absl::OkStatus();
}

}  // namespace halay::launcher
