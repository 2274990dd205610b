#include "tools/launcher/hosts/beacon.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "runtime/network/sockets.h"
#include "tools/launcher/secrets.h"

namespace halay::launcher {
namespace {

constexpr size_t kNameBytes = 16;
// Enough for a lost first packet to be sent again.
constexpr absl::Duration kProbeTime = absl::Seconds(3);
// For better addresses, once every beacon has answered at one.
constexpr absl::Duration kStragglersTime = absl::Milliseconds(500);
constexpr absl::Duration kWarmUpTime = absl::Milliseconds(100);
constexpr absl::Duration kMeasuringTime = absl::Milliseconds(400);
constexpr size_t kBlockBytes = size_t{256} << 10;

bool Await(int fd, int16_t event, absl::Time deadline) {
  pollfd watched = {.fd = fd, .events = event};
  const absl::Duration left = deadline - absl::Now();
  const timespec wait = absl::ToTimespec(left);
  return left > absl::ZeroDuration() && ppoll(&watched, 1, &wait, nullptr) > 0;
}

// Not valid if it has failed already.
host::Descriptor Call(const Bearing& bearing) {
  const auto addresses = network::Resolve(bearing.address, bearing.port);
  if (!addresses.ok()) return {};
  return network::BeginConnecting(addresses->front())
      .value_or(host::Descriptor());
}

bool IsAnswerOf(const Bearing& bearing, int socket) {
  std::string name(2 * kNameBytes, '\0');
  return recv(socket, name.data(), name.size(), 0) == std::ssize(name) &&
         name == bearing.beacon;
}

UniqueFd Listen(int family, int& port) {
  UniqueFd listener(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int off = 0;
  setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  // The port has the same place in an IPv4 address.
  sockaddr_in6 address = {};
  socklen_t size = sizeof(address);
  if (listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address),
                  &size) != 0) {
    return UniqueFd();
  }
  port = ntohs(address.sin6_port);
  return listener;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Beacon>> Beacon::Start() {
  absl::StatusOr<std::string> name = RandomHex(kNameBytes);
  if (!name.ok()) return name.status();
  for (const int family : {AF_INET6, AF_INET}) {
    int port = 0;
    UniqueFd listener = Listen(family, port);
    if (!listener.valid()) continue;
    return std::make_unique<Beacon>(std::move(listener), port,
                                    *std::move(name));
  }
  return absl::ErrnoToStatus(errno, "cannot listen for the other hosts");
}

Beacon::Beacon(UniqueFd listener, int port, std::string name)
    : listener_(std::move(listener)),
      port_(port),
      name_(std::move(name)),
      thread_(&Beacon::Serve, this) {}

Beacon::~Beacon() {
  shutdown(listener_.get(), SHUT_RDWR);
  thread_.join();
}

void Beacon::Serve() const {
  const std::string block(kBlockBytes, '\0');
  for (;;) {
    const UniqueFd caller(accept4(listener_.get(), nullptr, nullptr,
                                  SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!caller.valid()) {
      if (errno == ECONNABORTED || errno == EINTR) continue;
      return;
    }
    send(caller.get(), name_.data(), name_.size(), MSG_NOSIGNAL);
    const absl::Time deadline = absl::Now() + kProbeTime;
    char request = 0;
    if (!measurable_ || !Await(caller.get(), POLLIN, deadline) ||
        recv(caller.get(), &request, 1, 0) != 1) {
      continue;
    }
    while (Await(caller.get(), POLLOUT, deadline) &&
           send(caller.get(), block.data(), block.size(), MSG_NOSIGNAL) > 0) {
    }
  }
}

std::vector<bool> Probe(std::span<const Bearing> bearings) {
  std::vector<host::Descriptor> calls;
  std::map<std::string, bool> found;  // By beacon.
  for (const Bearing& bearing : bearings) {
    calls.push_back(Call(bearing));
    found[bearing.beacon] = false;
  }
  std::vector<bool> reached(bearings.size());
  std::vector<pollfd> polled(bearings.size());
  absl::Time deadline = absl::Now() + kProbeTime;
  while (std::ranges::any_of(calls, &host::Descriptor::valid)) {
    const absl::Duration left = deadline - absl::Now();
    if (left <= absl::ZeroDuration()) break;
    for (size_t i = 0; i < calls.size(); ++i) {
      polled[i] = {.fd = calls[i].get(), .events = POLLIN};
    }
    const timespec wait = absl::ToTimespec(left);
    ppoll(polled.data(), polled.size(), &wait, nullptr);
    for (size_t i = 0; i < calls.size(); ++i) {
      if (polled[i].revents == 0) continue;
      reached[i] = IsAnswerOf(bearings[i], calls[i].get());
      if (reached[i]) found[bearings[i].beacon] = true;
      calls[i] = {};
    }
    if (std::ranges::all_of(found,
                            [](const auto& one) { return one.second; })) {
      deadline = std::min(deadline, absl::Now() + kStragglersTime);
    }
  }
  return reached;
}

int Measure(const Bearing& bearing) {
  const host::Descriptor call = Call(bearing);
  if (!call.valid() || !Await(call.get(), POLLIN, absl::Now() + kProbeTime) ||
      !IsAnswerOf(bearing, call.get()) ||
      send(call.get(), "+", 1, MSG_NOSIGNAL) != 1 ||
      !Await(call.get(), POLLIN, absl::Now() + kProbeTime)) {
    return 0;
  }
  std::string block(kBlockBytes, '\0');
  const auto receive_for = [&](absl::Duration time) {
    const absl::Time deadline = absl::Now() + time;
    double bytes = 0;
    ssize_t size = 1;
    while (size > 0 && Await(call.get(), POLLIN, deadline)) {
      size = recv(call.get(), block.data(), block.size(), 0);
      bytes += static_cast<double>(std::max<ssize_t>(size, 0));
    }
    return bytes;
  };
  receive_for(kWarmUpTime);
  return std::max(1,
                  static_cast<int>(receive_for(kMeasuringTime) * 8 /
                                   absl::ToDoubleMicroseconds(kMeasuringTime)));
}

}  // namespace halay::launcher
