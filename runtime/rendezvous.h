#ifndef HALAY_RUNTIME_RENDEZVOUS_H_
#define HALAY_RUNTIME_RENDEZVOUS_H_

#include <optional>

#include "absl/status/statusor.h"
#include "proto/coordinator.pb.h"
#include "runtime/driver.h"
#include "runtime/engine.h"
#include "runtime/session.h"

namespace halay {

// Registers with the coordinator and connects to the other ranks. `last` has
// the group that an elastic rank comes from, and its terms. The coordinator's
// messages are posted to `driver`, which must outlive the link.
absl::StatusOr<Connections> Rendezvous(const SessionOptions& options,
                                       std::optional<proto::Welcome> last,
                                       Driver& driver);

}  // namespace halay

#endif  // HALAY_RUNTIME_RENDEZVOUS_H_
