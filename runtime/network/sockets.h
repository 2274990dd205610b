// Names, and TCP connections to them.

#ifndef HALAY_RUNTIME_NETWORK_SOCKETS_H_
#define HALAY_RUNTIME_NETWORK_SOCKETS_H_

#include <sys/socket.h>

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/host/posix.h"

namespace halay::network {

struct SocketAddress {
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&storage);
  }

  sockaddr_storage storage = {};
  socklen_t size = sizeof(storage);
};

// Never empty. A name, unlike an address, may keep the caller waiting.
absl::StatusOr<std::vector<SocketAddress>> Resolve(const std::string& host,
                                                   int port);

// An IPv4 or IPv6 address without its port. Empty for any other kind.
std::string AddressText(const sockaddr* address);

// A non-blocking socket, which turns writable once it has connected or failed.
absl::StatusOr<host::Descriptor> BeginConnecting(const SocketAddress& address,
                                                 int type = SOCK_STREAM);

// Whether anything listens there now. `timeout` is for each of its addresses.
absl::Status Knock(const std::string& host, int port, absl::Duration timeout);

}  // namespace halay::network

#endif  // HALAY_RUNTIME_NETWORK_SOCKETS_H_
