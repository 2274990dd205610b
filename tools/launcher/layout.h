// Where each of a job's ranks runs: on this host, on one of several that SSH
// reaches, or on this host as one node of a larger job.

#ifndef HALAY_TOOLS_LAUNCHER_LAYOUT_H_
#define HALAY_TOOLS_LAUNCHER_LAYOUT_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tools/launcher/commands.h"
#include "tools/launcher/host_list.h"
#include "tools/launcher/hosts/cluster.h"
#include "tools/launcher/hosts/seating.h"
#include "tools/launcher/output_relay.h"
#include "tools/launcher/placement.h"
#include "tools/launcher/process.h"
#include "tools/launcher/run_options.h"

namespace halay::launcher {

class Layout {
 public:
  Layout(const RunOptions& options, OutputRelay& relay)
      : options_(options), relay_(relay), cluster_(options, relay) {}

  absl::Status FindCores();

  // Takes -H, or each answer of a discovery script. Other hosts count only if
  // one is listed before Fix, which settles where the coordinator listens.
  void List(const std::vector<HostSlots>& hosts);
  // Of the listed hosts that can take ranks now.
  int slots() const;
  void Fix(const Sizes& sizes);

  // For a node, once the coordinator's name resolves.
  void FindNodeInterface();

  // The slots that are to have a rank now. Call it before PlaceOf.
  std::set<int> Choose(int most);
  Place PlaceOf(int slot) const;
  absl::StatusOr<Process> Start(int slot, Command command);

  bool spans_hosts() const { return spans_hosts_; }
  Cluster& cluster() { return cluster_; }
  // Of rank 0's host. REQUIRES: spans_hosts().
  const Cluster::Site& first_site() const {
    return cluster_.SiteOf(seating_.SeatOf(0).host);
  }

 private:
  Share ShareOf(const std::vector<Core>& cores, std::optional<double> quota,
                int local_rank, int local_size) const;

  const RunOptions& options_;
  OutputRelay& relay_;
  std::vector<Core> cores_;
  std::optional<double> quota_;

  bool spans_hosts_ = false;
  Cluster cluster_;
  Seating seating_;
  int own_slots_ = 0;
  std::set<std::string> ignored_hosts_;

  std::optional<Sizes> sizes_;
  int chosen_ = 0;
  std::string node_interface_;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_LAYOUT_H_
