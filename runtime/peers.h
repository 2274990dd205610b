#ifndef HALAY_RUNTIME_PEERS_H_
#define HALAY_RUNTIME_PEERS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "proto/peer.pb.h"
#include "runtime/host/host_transport.h"

namespace halay {

// Sends to the other ranks, as long as they and the transport are there.
class Peers {
 public:
  Peers(int rank, int size, HostTransport& transport);

  // Ranks that have not answered.
  struct Silence {
    int silent = 0;
    std::optional<int> overdue;
  };

  void Send(int rank, std::string_view message);
  // For what cannot let an operation go on, and so is not counted.
  void SendAside(int rank, const proto::PeerMessage& message);
  void Broadcast(const proto::PeerMessage& message);
  // A last message. Blocks until it would arrive even if this process ended,
  // or for `timeout`, and reads nothing any more.
  void BroadcastLast(const proto::PeerMessage& message,
                     std::chrono::seconds timeout);

  // For every message that comes. Answers a probe.
  void Hear(int rank, const proto::PeerMessage& message);

  // Call it once a second. If this rank is `held_up`, asks the others for a
  // sign of life. One that has given none for `patience` calls is overdue.
  Silence Probe(bool held_up, int patience);

  // The rank has said that it closes its connections, in good order.
  bool closing(int rank) const { return peers_[rank].closing; }
  bool all_closing() const;
  std::vector<int> Departed() const;

  // Sent and received.
  uint64_t messages() const { return messages_; }
  // As in a Pulse.
  int64_t balance() const;

  // The transport has failed.
  void Disconnect() { transport_ = nullptr; }
  bool connected() const { return transport_ != nullptr; }

 private:
  struct Peer {
    bool closing = false;
    int64_t balance = 0;
    uint64_t arrivals = 0;  // At the last call of Probe.
    int unanswered = 0;  // Calls of Probe since one was sent; 0 if none is out.
  };

  int rank_;
  HostTransport* transport_;
  std::vector<Peer> peers_;  // By rank. This one counts as closing.
  uint64_t messages_ = 0;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_PEERS_H_
