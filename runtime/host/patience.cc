#include "runtime/host/patience.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace halay::host {

absl::StatusOr<int> Patience::NextTimeout(std::string_view awaited) {
  constexpr int kMillisecondsBetweenQuestions = 20;
  constexpr absl::Duration kLongestGap = absl::Seconds(1);
  if (gives_up_ && gives_up_()) {
    return absl::AbortedError(absl::StrCat("gave up waiting for ", awaited));
  }
  const Clock::time_point before = std::exchange(last_asked_, Clock::now());
  left_ -= std::min(absl::FromChrono(last_asked_ - before), kLongestGap);
  if (left_ <= absl::ZeroDuration()) {
    return absl::DeadlineExceededError(
        absl::StrCat(awaited, " did not answer in time"));
  }
  return kMillisecondsBetweenQuestions;
}

}  // namespace halay::host
