#ifndef HALAY_RUNTIME_PYTHON_DISTRIBUTED_GROUP_H_
#define HALAY_RUNTIME_PYTHON_DISTRIBUTED_GROUP_H_

#include <c10/util/intrusive_ptr.h>
#include <sys/types.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "runtime/python/distributed/call.h"
#include "runtime/python/distributed/waiting_room.h"
#include "runtime/python/distributed/work.h"
#include "runtime/torch/communicator.h"

namespace halay::python {

struct GroupOptions {
  // Goes before each error: which group this is, unless it is the default one.
  std::string preface;
  absl::Duration timeout;
  // Called by threads that wait. It may throw.
  std::function<void()> answer_signals;
};

// One process group's session, and the thread that completes its calls in
// order. Thread-safe. Call it without Python's lock, which completing may take.
class Group {
 public:
  Group(Communicator communicator, GroupOptions options);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  Session& session() const { return communicator_.session(); }
  void set_timeout(absl::Duration timeout);
  // Until the group ends.
  void Keep(std::shared_ptr<void> coordinator);

  c10::intrusive_ptr<Work> Start(Call call);

  // Leaves in good order, once the calls in flight have ended.
  void Shutdown();
  // From now on, this is the error of any call that the group's end fails.
  void Condemn(const std::string& reason);
  // Condemns it, unless that has been done, and leaves at once.
  void Abort(const std::string& reason);

  int64_t calls() const { return calls_; }
  std::vector<WaitingRoom::Waiter> waiters() const { return room_->waiters(); }
  bool ended() const;
  // Whether a call has failed because of another rank.
  bool peer_failed() const { return peer_failed_; }

 private:
  struct Entry {
    c10::intrusive_ptr<Work> work;
    absl::Time start;
    absl::Duration timeout;
  };

  bool InForkedChild() const { return getpid() != owner_; }
  // False if the thread has ended.
  bool Enqueue(const Entry& entry);
  void CompleteQueued();
  // Only a signal's exception leaves the work unfinished.
  void Complete(const Entry& entry);
  std::optional<std::string> Collect(Work& work);

  const pid_t owner_ = getpid();
  const Communicator communicator_;
  const std::string preface_;
  const std::shared_ptr<WaitingRoom> room_;
  std::atomic<bool> peer_failed_ = false;

  // Keeps the parts of a call together, and calls in the order of their
  // numbers.
  absl::Mutex submit_mutex_;
  std::atomic<int64_t> calls_ = 0;

  // No work may end under it, since a tensor's end can take Python's lock.
  mutable absl::Mutex mutex_;
  absl::Duration timeout_ ABSL_GUARDED_BY(mutex_);
  // The front stays until it has completed.
  std::deque<Entry> queue_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::string> ending_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<void> coordinator_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_DISTRIBUTED_GROUP_H_
