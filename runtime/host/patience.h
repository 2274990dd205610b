#ifndef HALAY_RUNTIME_HOST_PATIENCE_H_
#define HALAY_RUNTIME_HOST_PATIENCE_H_

#include <functional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace halay::host {

// How long a rank goes on waiting for its peers to connect.
struct Patience {
  // The timeout for the next poll(2), or why `awaited` is given up.
  absl::StatusOr<int> NextTimeout(std::string_view awaited) const;

  absl::Time deadline;
  std::function<bool()> gives_up;  // May be empty.
};

}  // namespace halay::host

#endif  // HALAY_RUNTIME_HOST_PATIENCE_H_
