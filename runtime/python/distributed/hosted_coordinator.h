#ifndef HALAY_RUNTIME_PYTHON_DISTRIBUTED_HOSTED_COORDINATOR_H_
#define HALAY_RUNTIME_PYTHON_DISTRIBUTED_HOSTED_COORDINATOR_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/credentials.h"

namespace halay::python {

// A coordinator inside a rank's process, for a group that no launcher serves.
class HostedCoordinator {
 public:
  // Listens on a free port of `host`. Its warnings go to stderr, after
  // `preface`.
  static absl::StatusOr<std::unique_ptr<HostedCoordinator>> Start(
      int size, std::string host, const coordinator::Credentials& credentials,
      std::string preface);

  virtual ~HostedCoordinator() = default;

  virtual int port() const = 0;
};

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_DISTRIBUTED_HOSTED_COORDINATOR_H_
