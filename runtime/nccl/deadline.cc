#include "runtime/nccl/deadline.h"

#include <cstdio>
#include <memory>
#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "runtime/blocked_signals.h"

namespace halay::nccl {

void ReleaseWithin(absl::Duration timeout, int rank,
                   absl::AnyInvocable<void()> release) {
  const auto done = std::make_shared<absl::Notification>();
  std::thread thread;
  {
    const BlockedSignals for_new_threads;
    thread = std::thread([done, release = std::move(release)]() mutable {
      release();
      release = nullptr;
      done->Notify();
    });
  }
  if (done->WaitForNotificationWithTimeout(timeout)) {
    thread.join();
    return;
  }
  thread.detach();
  absl::FPrintF(stderr,
                "halay: warning: NCCL did not release the communicators of "
                "rank %d within %s; their GPU memory stays in use\n",
                rank, absl::FormatDuration(timeout));
}

}  // namespace halay::nccl
