// Which host each of a job's slots is on. It does no I/O.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_SEATING_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_SEATING_H_

#include <set>
#include <string>
#include <vector>

#include "tools/launcher/host_list.h"

namespace halay::launcher {

// A slot never moves, so a rank's replacement gets the same host and GPU.
class Seating {
 public:
  struct Seat {
    std::string host;
    int local_rank = 0;
    // These count the slots that are chosen now.
    int local_size = 1;
    int cross_rank = 0;  // Among the hosts that have this local rank.
    int cross_size = 1;
    int host_index = 0;
  };

  // Up to `most` slots on these hosts: first those chosen last time, then other
  // known ones, and then new ones, which fill the hosts in order.
  const std::set<int>& Choose(const std::vector<HostSlots>& hosts, int most);

  // REQUIRES: `slot` has been chosen at some time.
  Seat SeatOf(int slot) const;

 private:
  std::vector<std::pair<std::string, int>> seats_;  // Host and local rank.
  std::set<int> chosen_;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_SEATING_H_
