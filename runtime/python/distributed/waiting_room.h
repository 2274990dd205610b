#ifndef HALAY_RUNTIME_PYTHON_DISTRIBUTED_WAITING_ROOM_H_
#define HALAY_RUNTIME_PYTHON_DISTRIBUTED_WAITING_ROOM_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "runtime/thread_census.h"

namespace halay::python {

// Where threads wait for one group's calls: in a way that Ctrl-C ends, and on
// record, so that a deadlock between groups can be found. Thread-safe.
class WaitingRoom {
 public:
  static constexpr absl::Duration kSignalInterval = absl::Milliseconds(100);

  struct Waiter {
    pid_t thread = 0;
    int64_t number = 0;     // Of the call, from 1.
    std::string_view name;  // A literal.
  };

  // `answer_signals` may throw, which ends a wait.
  explicit WaitingRoom(std::function<void()> answer_signals)
      : answer_signals_(std::move(answer_signals)) {}

  // Calls `wait_for`, with the longest that it may take, until it is true.
  template <typename WaitFor>
  void Wait(int64_t number, std::string_view name, const WaitFor& wait_for) {
    while (!Sit({ThreadId(), number, name}, wait_for)) AnswerSignals();
  }

  void AnswerSignals() const { answer_signals_(); }

  // The thread that completes the calls, and so cannot wait for one.
  void BecomeCompleter() { completer_ = ThreadId(); }
  bool IsCompleter() const { return completer_ == ThreadId(); }

  std::vector<Waiter> waiters() const {
    const absl::MutexLock lock(mutex_);
    std::vector<Waiter> all;
    all.reserve(waiters_.size());
    for (const auto& [thread, waiter] : waiters_) all.push_back(waiter);
    return all;
  }

 private:
  template <typename WaitFor>
  bool Sit(const Waiter& waiter, const WaitFor& wait_for) {
    {
      const absl::MutexLock lock(mutex_);
      waiters_[waiter.thread] = waiter;
    }
    const absl::Cleanup leave = [&] {
      const absl::MutexLock lock(mutex_);
      waiters_.erase(waiter.thread);
    };
    return wait_for(kSignalInterval);
  }

  const std::function<void()> answer_signals_;
  std::atomic<pid_t> completer_ = 0;
  mutable absl::Mutex mutex_;
  std::map<pid_t, Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_DISTRIBUTED_WAITING_ROOM_H_
