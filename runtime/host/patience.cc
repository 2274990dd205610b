#include "runtime/host/patience.h"

#include <algorithm>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "runtime/host/posix.h"

namespace halay::host {

absl::StatusOr<int> Patience::NextTimeout(std::string_view awaited) const {
  constexpr int kMillisecondsBetweenQuestions = 20;
  if (gives_up && gives_up()) {
    return absl::AbortedError(absl::StrCat("gave up waiting for ", awaited));
  }
  const int left = MillisecondsUntil(deadline);
  if (left == 0) {
    return absl::DeadlineExceededError(
        absl::StrCat(awaited, " did not answer in time"));
  }
  return gives_up ? std::min(left, kMillisecondsBetweenQuestions) : left;
}

}  // namespace halay::host
