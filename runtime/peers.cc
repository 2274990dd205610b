#include "runtime/peers.h"

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "proto/peer.pb.h"
#include "runtime/host/host_transport.h"
#include "runtime/peer_link.h"

namespace halay {
namespace {

constexpr int kFlushPollMilliseconds = 10;

}  // namespace

Peers::Peers(int rank, int size, HostTransport& transport)
    : rank_(rank), transport_(&transport), peers_(size) {
  peers_[rank].closing = true;
}

void Peers::Send(int rank, std::string_view message) {
  if (!connected() || closing(rank)) return;
  transport_->link().Send(rank, message);
  ++peers_[rank].balance;
  ++messages_;
}

void Peers::SendAside(int rank, const proto::PeerMessage& message) {
  if (!connected() || closing(rank)) return;
  transport_->link().Send(rank, message.SerializeAsString());
}

void Peers::Hear(int rank, const proto::PeerMessage& message) {
  Peer& peer = peers_[rank];
  peer.unanswered = 0;
  if (message.probe()) {
    proto::PeerMessage answer;
    answer.set_echo(true);
    SendAside(rank, answer);
  } else if (!message.echo() && !message.has_for_timeline()) {
    peer.closing |= message.closing();
    --peer.balance;
    ++messages_;
  }
}

Peers::Silence Peers::Probe(bool held_up, int patience) {
  proto::PeerMessage probe;
  probe.set_probe(true);
  Silence silence;
  for (int rank = 0; std::cmp_less(rank, peers_.size()); ++rank) {
    Peer& peer = peers_[rank];
    if (peer.closing || !connected()) continue;
    const uint64_t arrivals = transport_->link().arrivals(rank);
    if (std::exchange(peer.arrivals, arrivals) != arrivals) peer.unanswered = 0;
    if (peer.unanswered == 0 && !held_up) continue;
    if (peer.unanswered++ == 0) SendAside(rank, probe);
    if (2 * peer.unanswered > patience) ++silence.silent;
    if (peer.unanswered > patience && !silence.overdue) silence.overdue = rank;
  }
  return silence;
}

void Peers::Broadcast(const proto::PeerMessage& message) {
  const std::string bytes = message.SerializeAsString();
  for (int rank = 0; std::cmp_less(rank, peers_.size()); ++rank) {
    Send(rank, bytes);
  }
}

void Peers::BroadcastLast(const proto::PeerMessage& message,
                          std::chrono::seconds timeout) {
  if (!connected()) return;
  Broadcast(message);
  PeerLink& link = transport_->link();
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!link.Flushed() && std::chrono::steady_clock::now() < deadline) {
    const absl::StatusOr<bool> moved = transport_->backend().Progress();
    if (!moved.ok()) return;
    while (link.Receive()) {
    }
    if (!*moved && !link.Flushed() && link.PrepareToSleep()) {
      pollfd watched = {.fd = link.descriptor(), .events = POLLIN};
      poll(&watched, 1, kFlushPollMilliseconds);
    }
  }
}

bool Peers::all_closing() const {
  return std::ranges::all_of(peers_, &Peer::closing);
}

std::vector<int> Peers::Departed() const {
  std::vector<int> ranks;
  for (int rank = 0; std::cmp_less(rank, peers_.size()); ++rank) {
    if (closing(rank) && rank != rank_) ranks.push_back(rank);
  }
  return ranks;
}

int64_t Peers::balance() const {
  int64_t sum = 0;
  for (const Peer& peer : peers_) sum += peer.closing ? 0 : peer.balance;
  return sum;
}

}  // namespace halay
