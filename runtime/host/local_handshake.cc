#include "runtime/host/local_handshake.h"

#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace halay::host {
namespace {

constexpr int kUnknownRank = -1;

Descriptor NewSocket() {
  return Descriptor(
      socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

// Calls bind(2) or connect(2) with an abstract name.
bool Attach(int (*call)(int, const sockaddr*, socklen_t),
            const Descriptor& socket, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length =
      name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return socket.valid() &&
         call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + length) == 0;
}

bool IsSameUser(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

// The one message that each side sends: a rank and two descriptors.
struct Packet {
  using Descriptors = std::array<int, 2>;

  int32_t rank = 0;
  iovec payload{.iov_base = &rank, .iov_len = sizeof(rank)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Descriptors))> control{};
  msghdr header{.msg_iov = &payload,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

bool Greet(const Descriptor& socket, const Greeting& greeting) {
  Packet packet{.rank = greeting.rank};
  const Packet::Descriptors descriptors{greeting.memory, greeting.doorbell};
  cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(descriptors));
  std::memcpy(CMSG_DATA(rights), descriptors.data(), sizeof(descriptors));
  return sendmsg(socket.get(), &packet.header, MSG_NOSIGNAL) > 0;
}

// Returns the rank that the other side gave, if it sent a greeting.
std::optional<int> ReadGreeting(Neighbour& from) {
  Packet packet;
  const ssize_t bytes =
      recvmsg(from.socket.get(), &packet.header, MSG_CMSG_CLOEXEC);
  const cmsghdr* rights = bytes > 0 ? CMSG_FIRSTHDR(&packet.header) : nullptr;
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return std::nullopt;
  Packet::Descriptors descriptors{-1, -1};
  std::memcpy(descriptors.data(), CMSG_DATA(rights),
              std::min(sizeof(descriptors), rights->cmsg_len - CMSG_LEN(0)));
  from.memory = Descriptor(descriptors[0]);
  from.doorbell = Descriptor(descriptors[1]);
  if (bytes != sizeof(packet.rank)) return std::nullopt;
  return packet.rank;
}

// A rank calls the lower ranks of its host and answers the higher ones.
class Meeting {
 public:
  Meeting(const Listener& listener, const Greeting& greeting,
          const Topology& topology)
      : listener_(listener),
        greeting_(greeting),
        topology_(topology),
        awaited_(topology.Members(topology.HostOf(greeting.rank))) {
    std::erase(awaited_, greeting.rank);
  }

  absl::StatusOr<std::vector<Neighbour>> Run(
      const std::vector<std::string>& names, Patience& patience) && {
    for (const int rank : awaited_) {
      if (rank > greeting_.rank) break;
      if (absl::Status called = Call(rank, names[rank]); !called.ok()) {
        return called;
      }
    }
    while (!awaited_.empty()) {
      if (absl::Status status = Wait(patience); !status.ok()) return status;
    }
    return std::move(met_);
  }

 private:
  absl::Status Call(int rank, const std::string& name) {
    Descriptor socket = NewSocket();
    if (!Attach(connect, socket, name)) return Unreachable(rank, errno);
    if (!IsSameUser(socket)) {
      return absl::PermissionDeniedError(absl::StrCat(
          topology_.Describe(rank),
          " runs as another user, so it cannot share memory with this rank"));
    }
    if (!Greet(socket, greeting_)) return Unreachable(rank, errno);
    pending_.push_back({.rank = rank, .socket = std::move(socket)});
    return absl::OkStatus();
  }

  absl::Status Wait(Patience& patience) {
    std::vector<pollfd> watched;
    watched.reserve(pending_.size() + 1);
    for (const Neighbour& neighbour : pending_) {
      watched.push_back({.fd = neighbour.socket.get(), .events = POLLIN});
    }
    watched.push_back({.fd = listener_.socket.get(), .events = POLLIN});
    const absl::StatusOr<int> timeout =
        patience.NextTimeout(topology_.Describe(awaited_.front()));
    if (!timeout.ok()) return timeout.status();
    if (poll(watched.data(), watched.size(), *timeout) < 0 && errno != EINTR) {
      return absl::ErrnoToStatus(errno, "cannot wait for this host's ranks");
    }
    for (size_t i = 0; i < pending_.size(); ++i) {
      if (watched[i].revents == 0) continue;
      Neighbour speaker = std::move(pending_[i]);
      pending_.erase(pending_.begin() + static_cast<ptrdiff_t>(i));
      return Hear(std::move(speaker));
    }
    return watched.back().revents != 0 ? Accept() : absl::OkStatus();
  }

  absl::Status Accept() {
    Descriptor socket(accept4(listener_.socket.get(), nullptr, nullptr,
                              SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket.valid() && errno != EAGAIN && errno != ECONNABORTED) {
      return absl::ErrnoToStatus(errno, "cannot accept a rank of this host");
    }
    if (socket.valid() && IsSameUser(socket)) {
      pending_.push_back({.rank = kUnknownRank, .socket = std::move(socket)});
    }
    return absl::OkStatus();
  }

  absl::Status Hear(Neighbour neighbour) {
    const std::optional<int> rank = ReadGreeting(neighbour);
    if (neighbour.rank == kUnknownRank) {
      // A caller that is no rank of this job is dropped and gets nothing.
      if (!rank || *rank < greeting_.rank ||
          !std::ranges::binary_search(awaited_, *rank)) {
        return absl::OkStatus();
      }
      neighbour.rank = *rank;
      if (!Greet(neighbour.socket, greeting_)) return Unreachable(*rank, errno);
    } else if (rank != neighbour.rank) {
      return Unreachable(neighbour.rank, ECONNRESET);
    }
    // The kernel drops the descriptors that this process has no room for.
    if (!neighbour.doorbell.valid()) return Unreachable(neighbour.rank, EMFILE);
    std::erase(awaited_, neighbour.rank);
    met_.push_back(std::move(neighbour));
    return absl::OkStatus();
  }

  absl::Status Unreachable(int rank, int error) const {
    return absl::UnavailableError(
        absl::ErrnoToStatus(
            error, absl::StrCat("cannot reach ", topology_.Describe(rank)))
            .message());
  }

  const Listener& listener_;
  const Greeting greeting_;
  const Topology& topology_;
  std::vector<int> awaited_;  // In rank order.
  std::vector<Neighbour> pending_;
  std::vector<Neighbour> met_;
};

}  // namespace

absl::StatusOr<Listener> Listen() {
  uint64_t token = 0;
  if (getrandom(&token, sizeof(token), 0) != sizeof(token)) {
    return absl::ErrnoToStatus(errno, "cannot draw a name for a Unix socket");
  }
  Listener listener{.socket = NewSocket(),
                    .name = absl::StrCat("halay-", absl::Hex(token))};
  if (!Attach(bind, listener.socket, listener.name) ||
      listen(listener.socket.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen on a Unix socket");
  }
  return listener;
}

absl::StatusOr<std::vector<Neighbour>> MeetNeighbours(
    const Listener& listener, const Greeting& greeting,
    const Topology& topology, const std::vector<std::string>& names,
    Patience& patience) {
  return Meeting(listener, greeting, topology).Run(names, patience);
}

}  // namespace halay::host
