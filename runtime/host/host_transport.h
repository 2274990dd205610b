// Collectives on host memory: shared memory inside a host, UCX between hosts.

#ifndef HALAY_RUNTIME_HOST_HOST_TRANSPORT_H_
#define HALAY_RUNTIME_HOST_HOST_TRANSPORT_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/backend.h"
#include "runtime/host/tuning.h"
#include "runtime/peer_link.h"

namespace halay {

struct HostOptions {
  int rank = 0;
  int size = 1;
  // Ranks with the same value share memory; the others meet over UCX.
  std::string host;
  // Whether all ranks are known to be on `host`, so that UCX need not start.
  bool single_host = false;
  // Whether all ranks are on this machine, so that UCX keeps to loopback.
  bool loopback_only = true;
  // If unset, read from the environment.
  std::optional<host::Tuning> tuning;
  // Asked at least every 20 ms while Connect waits, on its thread. True makes
  // it fail with kAborted.
  std::function<bool()> gives_up;
  // If not empty, in place of UCX_NET_DEVICES. Not with `loopback_only`.
  std::string network_devices;
};

struct PeerAddress {
  std::string host;
  std::string address;  // Opaque bytes.
};

class HostTransport {
 public:
  // Why this process cannot share memory with others, if so. It must then be
  // given a `host` of its own. How much it takes depends on `size` and
  // `tuning`.
  static absl::Status CheckSharedMemory(const HostOptions& options = {});

  // Starts listening. Ranks then exchange address() and call Connect.
  static absl::StatusOr<std::unique_ptr<HostTransport>> Create(
      const HostOptions& options);

  virtual ~HostTransport() = default;

  virtual std::string address() const = 0;

  // Before Connect, for a rank that learns its place only from the others. It
  // must have been created with a size above 1.
  virtual void Renumber(int rank, int size) = 0;

  // Takes every rank's address, in rank order, and blocks until the peers have
  // answered. An error names the one that did not.
  virtual absl::Status Connect(const std::vector<PeerAddress>& ranks,
                               absl::Duration timeout) = 0;

  // Usable once connected.
  virtual Backend& backend() = 0;
  virtual PeerLink& link() = 0;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_HOST_HOST_TRANSPORT_H_
