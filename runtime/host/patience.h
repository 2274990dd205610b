#ifndef HALAY_RUNTIME_HOST_PATIENCE_H_
#define HALAY_RUNTIME_HOST_PATIENCE_H_

#include <chrono>
#include <functional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace halay::host {

// How long a rank goes on waiting for its peers to connect. Time for which the
// process is suspended does not count.
class Patience {
 public:
  explicit Patience(absl::Duration timeout, std::function<bool()> gives_up = {})
      : left_(timeout), gives_up_(std::move(gives_up)) {}

  // The timeout for the next poll(2), or why `awaited` is given up.
  absl::StatusOr<int> NextTimeout(std::string_view awaited);

 private:
  using Clock = std::chrono::steady_clock;

  absl::Duration left_;
  Clock::time_point last_asked_ = Clock::now();
  std::function<bool()> gives_up_;
};

}  // namespace halay::host

#endif  // HALAY_RUNTIME_HOST_PATIENCE_H_
