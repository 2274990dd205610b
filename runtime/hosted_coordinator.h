#ifndef HALAY_RUNTIME_HOSTED_COORDINATOR_H_
#define HALAY_RUNTIME_HOSTED_COORDINATOR_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"

namespace halay {

// A coordinator inside a rank's process, for a group that no launcher serves.
class HostedCoordinator {
 public:
  // Port 0 picks a free one. Its warnings go to stderr, after `preface`.
  static absl::StatusOr<std::unique_ptr<HostedCoordinator>> Start(
      int size, const coordinator::Address& address,
      const coordinator::Credentials& credentials, std::string preface);

  virtual ~HostedCoordinator() = default;

  virtual int port() const = 0;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_HOSTED_COORDINATOR_H_
