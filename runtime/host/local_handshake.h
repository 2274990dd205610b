// How the ranks of one host find each other and exchange their descriptors.

#ifndef HALAY_RUNTIME_HOST_LOCAL_HANDSHAKE_H_
#define HALAY_RUNTIME_HOST_LOCAL_HANDSHAKE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/host/patience.h"
#include "runtime/host/posix.h"
#include "runtime/host/topology.h"

namespace halay::host {

// A Unix socket in the abstract namespace, which leaves no file behind.
struct Listener {
  Descriptor socket;
  std::string name;  // Printable, without spaces.
};

absl::StatusOr<Listener> Listen();

struct Neighbour {
  int rank = 0;
  // Silent after the handshake. It hangs up when the neighbour is gone.
  Descriptor socket;
  Descriptor memory;
  Descriptor doorbell;
};

// What this rank gives each neighbour.
struct Greeting {
  int rank = 0;
  int memory = -1;
  int doorbell = -1;
};

// Meets every other rank of this host. `names` holds each rank's listener.
// Descriptors pass only between processes of the same user.
absl::StatusOr<std::vector<Neighbour>> MeetNeighbours(
    const Listener& listener, const Greeting& greeting,
    const Topology& topology, const std::vector<std::string>& names,
    Patience& patience);

}  // namespace halay::host

#endif  // HALAY_RUNTIME_HOST_LOCAL_HANDSHAKE_H_
