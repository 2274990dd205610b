#include "tools/launcher/hosts/seating.h"

#include <algorithm>
#include <map>
#include <utility>

namespace halay::launcher {

const std::set<int>& Seating::Choose(const std::vector<HostSlots>& hosts,
                                     int most) {
  std::map<std::string, int> room;
  for (const auto& [host, slots] : hosts) room[host] = slots;
  const auto take = [&](int slot) {
    const auto& [host, local_rank] = seats_[slot];
    if (std::ssize(chosen_) < most && local_rank < room[host])
      chosen_.insert(slot);
  };
  for (const int slot : std::exchange(chosen_, {})) take(slot);
  std::map<std::string, int> known;
  for (int slot = 0; slot < std::ssize(seats_); ++slot) {
    take(slot);
    ++known[seats_[slot].first];
  }
  for (const auto& [host, slots] : hosts) {
    for (int local_rank = known[host];
         local_rank < slots && std::ssize(chosen_) < most; ++local_rank) {
      chosen_.insert(static_cast<int>(seats_.size()));
      seats_.emplace_back(host, local_rank);
    }
  }
  return chosen_;
}

Seating::Seat Seating::SeatOf(int slot) const {
  const auto& [own_host, own_rank] = seats_[slot];
  Seat seat = {
      .host = own_host, .local_rank = own_rank, .local_size = own_rank + 1};
  std::vector<std::string> hosts;
  for (const int other : chosen_) {
    const auto& [host, local_rank] = seats_[other];
    if (local_rank == 0) hosts.push_back(host);
    if (host == own_host) {
      seat.local_size = std::max(seat.local_size, local_rank + 1);
    } else if (local_rank == own_rank) {
      ++seat.cross_size;
      if (other < slot) ++seat.cross_rank;
    }
  }
  seat.host_index =
      static_cast<int>(std::ranges::find(hosts, own_host) - hosts.begin());
  return seat;
}

}  // namespace halay::launcher
