// A TCP port that is kept free for a rank to listen on.

#ifndef HALAY_TOOLS_LAUNCHER_RESERVED_PORT_H_
#define HALAY_TOOLS_LAUNCHER_RESERVED_PORT_H_

#include "absl/status/statusor.h"
#include "tools/launcher/unique_fd.h"

namespace halay::launcher {

// While `socket` is open, the kernel gives the port to nobody who asks for any
// port, yet a server that names it and sets SO_REUSEADDR can listen there. A
// rank takes seconds to get that far, so a port merely seen free might be gone.
struct ReservedPort {
  int number = 0;
  UniqueFd socket;
};

absl::StatusOr<ReservedPort> ReservePort();

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_RESERVED_PORT_H_
