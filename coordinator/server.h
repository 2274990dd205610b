// The coordinator as a gRPC service, beside the standard health service.

#ifndef HALAY_COORDINATOR_SERVER_H_
#define HALAY_COORDINATOR_SERVER_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"
#include "coordinator/options.h"
#include "coordinator/outbox.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

class Server {
 public:
  // Runs on any thread, one call at a time, and must not call the server.
  using Listener = std::function<void(Note)>;

  // Port 0 picks a free one. Any address but a loopback one needs a token.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const Options& options, const Address& address,
      const Credentials& credentials = {}, Listener listener = {});

  // Ends the streams that are still open.
  virtual ~Server() = default;

  virtual Address address() const = 0;

  // As the state machine's.
  virtual void Tick() = 0;
  virtual void ReceiveNotice(std::string_view notice) = 0;
  virtual proto::JobStatus Inspect() = 0;

  // For Inspect to tell.
  virtual void SetMetricsAddress(std::string address) = 0;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_SERVER_H_
