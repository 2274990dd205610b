#include "coordinator/metrics_server.h"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "coordinator/metrics_http.h"
#include "coordinator/metrics_text.h"
#include "runtime/blocked_signals.h"
#include "runtime/host/posix.h"
#include "runtime/launch_contract.h"

namespace halay::coordinator {
namespace {

using Clock = std::chrono::steady_clock;
using host::Descriptor;

// One more pushes out the oldest, so that idle clients keep nobody away.
constexpr size_t kMaxClients = 64;
// From connecting to the last byte of the answer.
constexpr std::chrono::seconds kClientLifetime(10);
constexpr std::chrono::milliseconds kPause(100);

struct Client {
  bool sending() const { return answered && sent < bytes.size(); }

  Descriptor socket;
  Clock::time_point deadline;
  bool answered = false;
  std::string bytes;  // The request, and then the response.
  size_t sent = 0;
};

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

// Sets the port of `address` to the one that it got.
absl::StatusOr<Descriptor> Listen(Address& address) {
  const std::string failure =
      absl::StrCat("cannot serve metrics on ", address.ToString());
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV,
                          .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(),
                      std::to_string(address.port).c_str(), &hints, &found)) {
    return absl::UnavailableError(
        absl::StrCat(failure, ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found,
                                                             freeaddrinfo);
  Descriptor listener(
      socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  // The port lies at the same place in both families.
  sockaddr_in6 bound{};
  socklen_t bound_bytes = sizeof(bound);
  // The connections of a dead coordinator must not keep its successor out.
  const int reuse = 1;
  if (!listener.valid() ||
      setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &reuse,
                 sizeof(reuse)) != 0 ||
      bind(listener.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound),
                  &bound_bytes) != 0) {
    return absl::UnavailableError(
        absl::ErrnoToStatus(errno, failure).message());
  }
  address.port = ntohs(bound.sin6_port);
  return listener;
}

class PollingServer final : public MetricsServer {
 public:
  PollingServer(Address address, Descriptor listener, Descriptor stop,
                Credentials credentials,
                std::function<proto::JobStatus()> inspect)
      : address_(std::move(address)),
        listener_(std::move(listener)),
        stop_(std::move(stop)),
        credentials_(std::move(credentials)),
        inspect_(std::move(inspect)),
        thread_([this] { Serve(); }) {}
  ~PollingServer() override { eventfd_write(stop_.get(), 1); }

  Address address() const override { return address_; }

 private:
  void Serve();
  void Accept();
  // These return whether the client stays.
  bool Receive(Client& client);
  static bool Send(Client& client);

  const Address address_;
  const Descriptor listener_;
  const Descriptor stop_;
  const Credentials credentials_;
  const std::function<proto::JobStatus()> inspect_;
  std::vector<Client> clients_;  // The oldest first.
  std::jthread thread_;
};

void PollingServer::Serve() {
  for (;;) {
    std::vector<pollfd> watched;
    watched.reserve(clients_.size() + 2);
    for (const Client& client : clients_) {
      pollfd& entry = watched.emplace_back(client.socket.get());
      entry.events = client.sending() ? POLLOUT : POLLIN;
    }
    watched.push_back({.fd = listener_.get(), .events = POLLIN});
    watched.push_back({.fd = stop_.get(), .events = POLLIN});
    poll(watched.data(), watched.size(),
         clients_.empty() ? -1 : static_cast<int>(kPause.count()));
    if (watched.back().revents != 0) return;

    const bool called = watched[clients_.size()].revents != 0;
    for (size_t i = 0; i < clients_.size(); ++i) {
      Client& client = clients_[i];
      if (watched[i].revents == 0) continue;
      const bool stays = client.sending() ? Send(client) : Receive(client);
      if (!stays) client.deadline = {};
    }
    std::erase_if(clients_, [now = Clock::now()](const Client& client) {
      return client.deadline <= now;
    });
    if (called) Accept();
  }
}

void PollingServer::Accept() {
  Descriptor socket(
      accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid()) {
    // Out of descriptors, the listener stays readable.
    if (!WouldBlock()) std::this_thread::sleep_for(kPause);
    return;
  }
  if (clients_.size() == kMaxClients) {
    // A scrape that is under way goes last.
    const auto idle = std::ranges::find(clients_, false, &Client::sending);
    clients_.erase(idle != clients_.end() ? idle : clients_.begin());
  }
  clients_.push_back({.socket = std::move(socket),
                      .deadline = Clock::now() + kClientLifetime});
}

bool PollingServer::Receive(Client& client) {
  std::array<char, kMaxScrapeRequestBytes> chunk{};
  const ssize_t count =
      recv(client.socket.get(), chunk.data(), chunk.size(), 0);
  if (count <= 0) return count < 0 && WouldBlock();
  // Closing with bytes unread would reset the connection and lose the answer.
  if (client.answered) return true;
  client.bytes.append(chunk.data(), count);
  std::optional<std::string> response = AnswerScrape(
      client.bytes, credentials_, [this] { return MetricsText(inspect_()); });
  if (!response) return true;
  client.answered = true;
  client.bytes = *std::move(response);
  return Send(client);
}

bool PollingServer::Send(Client& client) {
  const ssize_t count = send(client.socket.get(), &client.bytes[client.sent],
                             client.bytes.size() - client.sent, MSG_NOSIGNAL);
  if (count < 0) return WouldBlock();
  client.sent += count;
  if (!client.sending()) shutdown(client.socket.get(), SHUT_WR);
  return true;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(
    const Address& address, const Credentials& credentials,
    std::function<proto::JobStatus()> inspect) {
  if (!address.IsLoopback() && credentials.token.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("metrics on ", address.ToString(),
                     ", which is not a loopback address, need a token; set ",
                     kTokenVariable, " or ", kTokenFileVariable));
  }
  Address bound = address;
  absl::StatusOr<Descriptor> listener = Listen(bound);
  if (!listener.ok()) return listener.status();
  Descriptor stop(eventfd(0, EFD_CLOEXEC));
  if (!stop.valid()) return absl::ErrnoToStatus(errno, "cannot serve metrics");
  const BlockedSignals blocked;
  return std::make_unique<PollingServer>(std::move(bound), *std::move(listener),
                                         std::move(stop), credentials,
                                         std::move(inspect));
}

}  // namespace halay::coordinator
