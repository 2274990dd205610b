#include "tools/launcher/starter.h"

#include <unistd.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "runtime/launch_contract.h"
#include "runtime/network/sockets.h"
#include "tools/launcher/rank_logs.h"
#include "tools/launcher/secrets.h"

namespace halay::launcher {
namespace {

Verdict Failure(const absl::Status& status, int exit_code = kExitFailure) {
  return {exit_code, std::string(status.message())};
}

// torchrun takes a script where this launcher takes a program.
Verdict CannotStartRank(const absl::Status& status,
                        const std::string& program) {
  Verdict verdict = CannotStart(status);
  if (program.ends_with(".py") && access(program.c_str(), R_OK) == 0) {
    absl::StrAppend(&verdict.message, "; did you mean python ", program, "?");
  }
  return verdict;
}

}  // namespace

std::optional<Verdict> Starter::StartJob() {
  if (!options_.ignored.empty()) {
    relay_.Say("ignoring what means nothing here: " +
               absl::StrJoin(options_.ignored, ", "));
  }
  absl::StatusOr<std::optional<std::string>> token = DrawToken();
  if (!token.ok()) return Failure(token.status());
  facts_.token = *std::move(token);
  facts_.id = absl::StrCat(absl::GetCurrentTimeNanos(), "-", getpid());
  if (absl::Status status = layout_.FindCores(); !status.ok())
    return Failure(status);

  const bool listed = options_.discovery_script || !options_.hosts.empty();
  if (listed) {
    if (auto verdict = AwaitSlots()) return verdict;
  }
  if (supervisor_.stopping()) return std::nullopt;
  const Sizes sizes = ChooseSizes(options_, listed && options_.elastic()
                                                ? std::optional(layout_.slots())
                                                : std::nullopt);
  layout_.Fix(sizes);
  facts_.size = sizes.nominal;
  most_ranks_ = sizes.max;
  // Before any wait, in which a host could be lost.
  const std::set<int> slots = layout_.Choose(sizes.first);

  if (!options_.node || options_.node->starts_coordinator) {
    if (auto verdict = StartCoordinator(sizes)) return verdict;
  }
  if (options_.node) {
    if (auto verdict = AwaitCoordinator(*options_.node)) return verdict;
    layout_.FindNodeInterface();
  }
  if (supervisor_.stopping()) return std::nullopt;
  if (auto verdict = ChooseMaster()) return verdict;
  for (const int slot : slots) {
    if (auto verdict = StartRank(slot, 0)) return verdict;
  }
  if (options_.elastic()) supervisor_.StartPolicy(sizes);
  return std::nullopt;
}

std::optional<Verdict> Starter::AwaitSlots() {
  if (options_.discovery_script) {
    const Discovery& discovery =
        supervisor_.StartDiscovery(*options_.discovery_script);
    supervisor_.Await([&] {
      return discovery.hosts() || !discovery.status().ok() ||
             supervisor_.stopping();
    });
    if (!discovery.status().ok() && !supervisor_.stopping())
      return Failure(discovery.status(), kExitBadInput);
  } else {
    layout_.List(options_.hosts);
  }
  if (layout_.spans_hosts()) RaiseFileLimit();
  const Cluster& cluster = layout_.cluster();
  supervisor_.Await([&] {
    return cluster.settled() || cluster.failure() || supervisor_.stopping();
  });
  if (supervisor_.stopping()) return std::nullopt;
  if (cluster.failure()) return Verdict{kExitFailure, *cluster.failure()};
  const int needed = ChooseSizes(options_, layout_.slots()).min;
  if (layout_.slots() >= needed) return std::nullopt;
  if (!options_.elastic())
    return Verdict{kExitFailure, "a host was lost before its ranks started"};
  relay_.Say(absl::StrCat("waiting for slots: the job needs ", needed,
                          ", and has ", layout_.slots()));
  if (supervisor_.Await(
          [&] { return layout_.slots() >= needed || supervisor_.stopping(); },
          options_.elastic_timeout)) {
    return std::nullopt;
  }
  return TooFewRanks(layout_.slots(), needed, options_.elastic_timeout);
}

std::optional<Verdict> Starter::StartCoordinator(const Sizes& sizes) {
  // Hosts may each reach this one at another of its addresses.
  coordinator::Address listen;
  if (options_.node) listen = options_.node->coordinator;
  if (!listen.IsLoopback()) listen.host = "0.0.0.0";
  coordinator_.Start(
      {.command = CoordinatorCommand(options_, facts_.token, report_.path()),
       .size = sizes.first,
       .min_size = options_.elastic() ? std::optional(sizes.min) : std::nullopt,
       .listen =
           options_.node || layout_.spans_hosts() ? listen.ToString() : "",
       .patience = absl::Seconds(options_.heartbeat_seconds)},
      supervisor_.now());
  supervisor_.Await([&] {
    return !coordinator_.address().empty() || coordinator_.failure() ||
           supervisor_.stopping();
  });
  if (supervisor_.stopping()) return std::nullopt;
  if (coordinator_.failure()) return coordinator_.failure();
  const absl::StatusOr<coordinator::Address> address =
      coordinator::Address::Parse(coordinator_.address());
  if (!address.ok()) return Failure(address.status());
  facts_.coordinator = *address;
  return std::nullopt;
}

// Nodes start in any order, and their names may resolve only minutes later.
std::optional<Verdict> Starter::AwaitCoordinator(const Node& node) {
  facts_.coordinator = node.coordinator;
  const absl::Time start = absl::Now();
  bool said = false;
  while (!supervisor_.stopping()) {
    const absl::Status status =
        network::Knock(node.coordinator.host, node.coordinator.port, kMoment);
    if (status.ok()) break;
    const absl::Duration waited = absl::Now() - start;
    const std::string what =
        absl::StrCat("the coordinator at ", node.coordinator.ToString());
    if (waited > options_.start_timeout) {
      return Verdict{
          kExitPeerFailed,
          absl::StrCat(what, " did not answer within ",
                       absl::FormatDuration(options_.start_timeout), ": ",
                       status.message(), "; node 0 may have ended already")};
    }
    if (waited > 2 * kMoment && !std::exchange(said, true)) {
      relay_.Say(absl::StrCat("waiting for ", what, ": ", status.message()));
    }
    supervisor_.Poll(std::clamp(waited / 10, kTick / 4, kMoment));
  }
  return std::nullopt;
}

std::optional<Verdict> Starter::ChooseMaster() {
  if (!options_.torchrun_variables) return std::nullopt;
  if (options_.node) {
    facts_.master = options_.node->master;
  } else if (layout_.spans_hosts()) {
    const Cluster::Site& site = layout_.first_site();
    facts_.master = {site.interface.address, site.facts.free_port};
  } else {
    absl::StatusOr<ReservedPort> port = ReservePort();
    if (!port.ok()) return Failure(port.status());
    master_port_ = *std::move(port);
    facts_.master = {"127.0.0.1", master_port_.number};
  }
  return std::nullopt;
}

std::optional<Verdict> Starter::StartRank(int slot, int incarnation) {
  absl::StatusOr<RankLogs> logs = RankLogs();
  if (options_.log_folder) {
    logs = OpenRankLogs(*options_.log_folder, slot, facts_.size, incarnation);
    if (!logs.ok()) return Failure(logs.status(), kExitBadInput);
  }
  absl::StatusOr<Process> process = layout_.Start(
      slot,
      RankCommand(options_, facts_, slot, incarnation, layout_.PlaceOf(slot)));
  if (!process.ok()) {
    return CannotStartRank(process.status(), options_.command.front());
  }
  supervisor_.ranks().Add(slot, incarnation, *std::move(process),
                          *std::move(logs));
  coordinator_.RankStarted(slot);
  return std::nullopt;
}

}  // namespace halay::launcher
