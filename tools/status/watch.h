// Asks a coordinator, once or until its job ends, and prints the answers.

#ifndef HALAY_TOOLS_STATUS_WATCH_H_
#define HALAY_TOOLS_STATUS_WATCH_H_

#include <optional>

#include "absl/status/status.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"
#include "tools/status/local_jobs.h"

namespace halay::status {

struct Target {
  coordinator::Address address;
  coordinator::Credentials credentials;
  // If it has processes here, they tell when it has ended.
  std::optional<LocalJob> local;
};

absl::Status ShowOnce(const Target& target, bool json);
absl::Status Watch(const Target& target, bool json);

}  // namespace halay::status

#endif  // HALAY_TOOLS_STATUS_WATCH_H_
