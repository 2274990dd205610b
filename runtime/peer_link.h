// Small messages between ranks, and the means to sleep until there is work.

#ifndef HALAY_RUNTIME_PEER_LINK_H_
#define HALAY_RUNTIME_PEER_LINK_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace halay {

struct PeerEvent {
  int rank = 0;
  // Set once for a peer whose process or connection is gone, after every
  // message of its that arrived. The session knows whether that is a failure.
  bool lost = false;
  // The message, or how the loss showed.
  std::string text;
};

// Driven by Backend::Progress, under the same rule of one call at a time.
class PeerLink {
 public:
  virtual ~PeerLink() = default;

  // Queues a message of any size for another rank. Messages to one rank arrive
  // in order.
  virtual void Send(int rank, std::string_view message) = 0;

  // Whether all that was sent would arrive even if this process ended now.
  virtual bool Flushed() const = 0;

  virtual std::optional<PeerEvent> Receive() = 0;

  // Grows as anything comes from `rank` over a network, tensors too. On a slow
  // link a message waits behind them for long.
  virtual uint64_t arrivals(int /*rank*/) const { return 0; }

  // Returns false if there is work to do. After true, descriptor() turns
  // readable as soon as there is, and may be polled without the session's lock
  // until the next Backend::Progress.
  virtual bool PrepareToSleep() = 0;
  virtual int descriptor() const = 0;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_PEER_LINK_H_
