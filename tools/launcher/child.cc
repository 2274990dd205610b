#include "tools/launcher/child.h"

#include <sys/wait.h>

#include <csignal>

#include "absl/strings/str_cat.h"

namespace halay::launcher {

std::optional<Ending> Child::Observe(int status, absl::Time now) {
  stopped_since_.reset();
  if (WIFSTOPPED(status)) stopped_since_ = now;
  if (WIFSTOPPED(status) || WIFCONTINUED(status)) return std::nullopt;
  alive_ = false;
  Ending ending = {.name = name_, .status = status, .host = process_.host};
  // It may have failed of a cause of its own before the signal came.
  if (WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL
                          : status == 0 || ending.blames_peer()) {
    ending.fate = fate_;
    ending.frozen = frozen_;
  }
  return ending;
}

void Child::Kill(std::string fate) {
  if (!alive_ || !fate_.empty()) return;
  fate_ = std::move(fate);
  process_.KillGroup();
}

void Child::KillIfFrozen(absl::Time now, absl::Duration patience) {
  if (!stopped_since_ || now - *stopped_since_ < patience) return;
  frozen_ = fate_.empty() || frozen_;
  Kill(absl::StrCat("was frozen (stopped by a signal for ",
                    absl::ToInt64Seconds(patience),
                    " s), so the launcher killed it"));
}

}  // namespace halay::launcher
