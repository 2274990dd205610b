#ifndef HALAY_RUNTIME_HOST_UCX_NETWORK_H_
#define HALAY_RUNTIME_HOST_UCX_NETWORK_H_

#include <ucp/api/ucp.h>

#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/host/patience.h"
#include "runtime/host/topology.h"
#include "runtime/host/ucx_peer.h"
#include "runtime/peer_link.h"

namespace halay::host {

// One UCX worker, and its connections to the ranks of other hosts. Takes one
// call at a time, from any thread.
class UcxNetwork {
 public:
  // The last two are those of HostOptions.
  static absl::StatusOr<std::unique_ptr<UcxNetwork>> Create(
      int rank, bool loopback_only, const std::string& devices);
  // Waits for no peer.
  ~UcxNetwork();

  const std::string& address() const { return address_; }

  // Before Open.
  void set_rank(int rank) { shared_.rank = rank; }

  // Starts connecting, given every rank's address.
  absl::Status Open(const Topology& topology,
                    const std::vector<std::string>& addresses);
  // Blocks until that has finished. Early messages go to `events`.
  absl::Status AwaitPeers(const Topology& topology, Patience& patience,
                          std::deque<PeerEvent>& events);

  // Null for the ranks of this host.
  UcxPeer* peer(int rank) const { return peers_[rank].get(); }

  // Returns whether anything happened.
  bool Progress(std::deque<PeerEvent>& events);

  // Whether a peer has started something since the last Progress.
  bool needs_progress() const { return shared_.needs_sweep; }

  // After true, descriptor() turns readable when there is work.
  bool Arm();
  int descriptor() const { return descriptor_; }

 private:
  UcxNetwork() = default;

  const UcxLibrary& ucx() const { return shared_.ucx; }
  absl::Status Check(ucs_status_t status, std::string_view action) const;
  absl::Status StartContext(bool loopback_only, const std::string& devices);
  absl::Status StartWorker();
  // Discards what has no peer to take it. Returns whether anything came.
  bool AcceptArrivals();

  ucp_context_h context_ = nullptr;
  UcxShared shared_;
  int descriptor_ = -1;  // The worker owns it.
  std::string address_;
  std::vector<std::unique_ptr<UcxPeer>> peers_;
};

}  // namespace halay::host

#endif  // HALAY_RUNTIME_HOST_UCX_NETWORK_H_
