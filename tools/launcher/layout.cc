#include "tools/launcher/layout.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/network/interfaces.h"
#include "tools/launcher/this_host.h"

namespace halay::launcher {
namespace {

// The one that the user names, or else the one that leads to the coordinator.
std::string ChooseNodeInterface(const RunOptions& options) {
  for (const network::Interface& one : network::ListInterfaces()) {
    if (!options.interfaces.empty() && IsAllowed(one.name, options.interfaces))
      return one.name;
  }
  const coordinator::Address& coordinator = options.node->coordinator;
  if (coordinator.IsLoopback()) return "";
  return network::InterfaceToward(coordinator.host)
      .value_or(network::Interface())
      .name;
}

}  // namespace

absl::Status Layout::FindCores() {
  absl::StatusOr<std::vector<Core>> cores = AllowedCores();
  if (!cores.ok()) return cores.status();
  cores_ = *std::move(cores);
  quota_ = CpuQuota();
  return absl::OkStatus();
}

void Layout::List(const std::vector<HostSlots>& hosts) {
  std::vector<HostSlots> listed = hosts;
  std::erase_if(listed,
                [](const HostSlots& entry) { return entry.slots == 0; });
  std::vector<std::string_view> others;
  own_slots_ = 0;
  for (const auto& [host, slots] : listed) {
    if (host == kThisHost) {
      own_slots_ = slots;
    } else if (!sizes_) {
      spans_hosts_ = true;
    } else if (!spans_hosts_ && ignored_hosts_.insert(host).second) {
      others.push_back(host);
    }
  }
  if (spans_hosts_) cluster_.List(listed);
  if (others.empty()) return;
  relay_.Say(
      absl::StrCat("the job began on this host alone and listens on loopback, "
                   "so it ignores ",
                   absl::StrJoin(others, ", ")));
}

int Layout::slots() const {
  if (!spans_hosts_) return own_slots_;
  int total = 0;
  for (const HostSlots& entry : cluster_.Usable())
    total = std::min(total + entry.slots, kMaxSlots);
  return total;
}

void Layout::Fix(const Sizes& sizes) { sizes_ = sizes; }

void Layout::FindNodeInterface() {
  node_interface_ = ChooseNodeInterface(options_);
}

std::set<int> Layout::Choose(int most) {
  if (spans_hosts_) return seating_.Choose(cluster_.Usable(), most);
  int first = 0;
  // Below its minimum a job keeps one rank, which holds the state.
  chosen_ = options_.discovery_script ? std::clamp(own_slots_, 1, most)
                                      : std::min(most, sizes_->first);
  if (options_.node) {
    chosen_ = options_.node->ranks;
    first = options_.node->index * chosen_;
  }
  std::set<int> slots;
  for (int i = 0; i < chosen_; ++i) slots.insert(first + i);
  return slots;
}

Place Layout::PlaceOf(int slot) const {
  if (spans_hosts_) {
    const Seating::Seat seat = seating_.SeatOf(slot);
    const Cluster::Site& site = cluster_.SiteOf(seat.host);
    return {.seat = seat,
            .share = ShareOf(site.facts.cores, site.facts.quota,
                             seat.local_rank, seat.local_size),
            .name = NameOf(seat.host),
            .launcher_address = site.launcher_address,
            .interface = site.interface.name,
            .rdma_ports = site.facts.rdma_ports};
  }
  if (const std::optional<Node>& node = options_.node) {
    const int local_rank = slot % node->ranks;
    return {.seat = {kThisHost, local_rank, node->ranks, node->index,
                     node->count, node->index},
            .share = ShareOf(cores_, quota_, local_rank, node->ranks),
            // Containers may all have one name.
            .name = absl::StrCat(HostName(), "#", node->index),
            .interface = node_interface_,
            .rdma_ports = network::RdmaPorts()};
  }
  return {
      .seat = {kThisHost, slot, std::max(sizes_->nominal, slot + 1)},
      .share = ShareOf(cores_, quota_, slot,
                       sizes_->first == sizes_->max ? sizes_->first : chosen_)};
}

Share Layout::ShareOf(const std::vector<Core>& cores,
                      std::optional<double> quota, int local_rank,
                      int local_size) const {
  Share share = DivideCores(cores, quota,
                            std::max(local_size, local_rank + 1))[local_rank];
  // Ranks that come later would find every core taken.
  const bool lasting =
      spans_hosts_ ? !options_.elastic()
                   : !options_.discovery_script || sizes_->first == sizes_->max;
  if (!lasting) share.cpus.clear();
  return share;
}

absl::StatusOr<Process> Layout::Start(int slot, Command command) {
  const std::string host =
      spans_hosts_ ? seating_.SeatOf(slot).host : kThisHost;
  if (host != kThisHost) return cluster_.Start(host, command);
  command.arguments.front() = PreferSibling(command.arguments.front());
  return Spawn(command);
}

}  // namespace halay::launcher
