#ifndef HALAY_COORDINATOR_METRICS_SERVER_H_
#define HALAY_COORDINATOR_METRICS_SERVER_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

// Answers GET /metrics in plain HTTP, from a thread of its own.
class MetricsServer {
 public:
  // Port 0 takes a free one. `inspect` is called on the server's thread, once
  // for each scrape, until the server is destroyed.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(
      const Address& address, const Credentials& credentials,
      std::function<proto::JobStatus()> inspect);

  // Waits for no client.
  virtual ~MetricsServer() = default;

  virtual Address address() const = 0;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_METRICS_SERVER_H_
