// A rank's stream to the coordinator.

#ifndef HALAY_RUNTIME_COORDINATOR_LINK_H_
#define HALAY_RUNTIME_COORDINATOR_LINK_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"
#include "proto/coordinator.pb.h"

namespace halay {

// How long a rank that reports a fault waits for the verdict.
inline constexpr absl::Duration kVerdictTimeout = absl::Seconds(3);

// A message, or, once and last for each stream, why no more will come. That is
// kUnavailable unless the coordinator has refused the rank.
using CoordinatorEvent = absl::StatusOr<proto::CoordinatorMessage>;

// In seconds. An earlier release's coordinator does not say.
int HeartbeatTimeout(const proto::Welcome& welcome);

// Destroying a link breaks the stream, so that its rank counts as lost.
class CoordinatorLink {
 public:
  // Runs on any thread, and must not call the link.
  using Listener = std::function<void(CoordinatorEvent)>;

  // Blocks until connected, or for `timeout`.
  static absl::StatusOr<std::unique_ptr<CoordinatorLink>> Connect(
      const coordinator::Address& address,
      const coordinator::Credentials& credentials, absl::Duration timeout,
      Listener listener);

  // A coordinator inside this process, for a job of one rank.
  static std::unique_ptr<CoordinatorLink> Embed(Listener listener);

  virtual ~CoordinatorLink() = default;

  // Adds the incarnation. Never blocks. One thread at a time.
  virtual void Send(proto::RankMessage message) = 0;

  // Call it once a second, from any thread. It sends a heartbeat unless one was
  // sent since its last call, and gives up a coordinator that answers none.
  virtual void Heartbeat() {}

  // After the stream has ended: opens another, whenever a coordinator listens,
  // and begins it with `first`. Never blocks.
  virtual void Reopen(const proto::RankMessage& /*first*/) {}

  // Ends the stream in good order, and waits a while for that to arrive.
  virtual void Leave(const proto::Leave& /*leave*/) {}
};

}  // namespace halay

#endif  // HALAY_RUNTIME_COORDINATOR_LINK_H_
