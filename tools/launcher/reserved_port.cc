#include "tools/launcher/reserved_port.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "absl/status/status.h"

namespace halay::launcher {

absl::StatusOr<ReservedPort> ReservePort() {
  UniqueFd holder(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // Every address, as PyTorch's store will want. This socket never listens.
  sockaddr_in address = {.sin_family = AF_INET};
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  const int on = 1;
  if (!holder.valid() || bind(holder.get(), name, size) != 0 ||
      getsockname(holder.get(), name, &size) != 0 ||
      setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) !=
          0) {
    return absl::ErrnoToStatus(errno, "cannot find a port for MASTER_PORT");
  }
  return ReservedPort{ntohs(address.sin_port), std::move(holder)};
}

}  // namespace halay::launcher
