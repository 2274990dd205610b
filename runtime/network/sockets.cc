#include "runtime/network/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace halay::network {
namespace {

absl::Status Knock(const SocketAddress& address, absl::Duration timeout) {
  const absl::StatusOr<host::Descriptor> socket = BeginConnecting(address);
  if (!socket.ok()) return socket.status();
  pollfd watched = {.fd = socket->get(), .events = POLLOUT};
  int error = ETIMEDOUT;
  socklen_t size = sizeof(error);
  if (poll(&watched, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout))) >
      0) {
    getsockopt(socket->get(), SOL_SOCKET, SO_ERROR, &error, &size);
  }
  return absl::ErrnoToStatus(
      error, absl::StrCat("cannot connect to ", AddressText(address.get())));
}

}  // namespace

absl::StatusOr<std::vector<SocketAddress>> Resolve(const std::string& host,
                                                   int port) {
  const addrinfo wanted = {.ai_flags = AI_NUMERICSERV,
                           .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), absl::StrCat(port).c_str(),
                                    &wanted, &first)) {
    return absl::UnavailableError(
        absl::StrCat("cannot resolve ", host, ": ", gai_strerror(error)));
  }
  std::vector<SocketAddress> addresses;
  for (const addrinfo* next = first; next != nullptr; next = next->ai_next) {
    SocketAddress& address = addresses.emplace_back();
    address.size = next->ai_addrlen;
    std::memcpy(&address.storage, next->ai_addr, address.size);
  }
  freeaddrinfo(first);
  return addresses;
}

std::string AddressText(const sockaddr* address) {
  if (address == nullptr ||
      (address->sa_family != AF_INET && address->sa_family != AF_INET6)) {
    return "";
  }
  std::array<char, NI_MAXHOST> text = {};
  getnameinfo(address,
              address->sa_family == AF_INET ? sizeof(sockaddr_in)
                                            : sizeof(sockaddr_in6),
              text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

absl::StatusOr<host::Descriptor> BeginConnecting(const SocketAddress& address,
                                                 int type) {
  host::Descriptor result(socket(address.storage.ss_family,
                                 type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (result.valid() &&
      (connect(result.get(), address.get(), address.size) == 0 ||
       errno == EINPROGRESS)) {
    return result;
  }
  const int error = errno;
  return absl::ErrnoToStatus(
      error, absl::StrCat("cannot connect to ", AddressText(address.get())));
}

absl::Status Knock(const std::string& host, int port, absl::Duration timeout) {
  const absl::StatusOr<std::vector<SocketAddress>> addresses =
      Resolve(host, port);
  if (!addresses.ok()) return addresses.status();
  absl::Status status;
  for (const SocketAddress& address : *addresses) {
    status = Knock(address, timeout);
    if (status.ok()) break;
  }
  return status;
}

}  // namespace halay::network
