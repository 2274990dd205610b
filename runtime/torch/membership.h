#ifndef HALAY_RUNTIME_TORCH_MEMBERSHIP_H_
#define HALAY_RUNTIME_TORCH_MEMBERSHIP_H_

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "runtime/session.h"

namespace halay {

class Communicator;

// Tells a destructor whether an exception is what ends its object's life.
class UnwindingProbe {
 public:
  bool unwinding() const { return std::uncaught_exceptions() > at_birth_; }

 private:
  int at_birth_ = std::uncaught_exceptions();
};

// What the copies of a Communicator share. Thread-safe.
class Membership {
 public:
  static Membership& Of(const Communicator& communicator);

  explicit Membership(std::unique_ptr<Session> session);
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership();

  Session& session() const { return *session_; }
  void Shutdown();
  // Leaves this membership for the job's next group.
  std::shared_ptr<Membership> Regroup();

  // This rank's place in a process set. Throws if it is no member.
  struct Seat {
    int place = 0;
    int members = 1;
  };
  Seat SeatIn(int process_set) const;

  // Takes over an operation that nobody will wait for. A rank on its way out
  // must not: its peers may never submit their part.
  void Abandon(Handle handle);

  // Counts from 0 in each process set, so its members get the same numbers.
  int NextOptimizerNumber(int process_set);

  // Always the same stream of the rank's GPU, on which Halay runs nothing.
  c10::Stream AllocationStream(c10::Device device);

 private:
  absl::Mutex mutex_;
  // Before the session, whose end is what ends them.
  std::vector<Handle> abandoned_ ABSL_GUARDED_BY(mutex_);
  std::map<int, int> optimizers_ ABSL_GUARDED_BY(mutex_);
  std::optional<c10::Stream> allocation_stream_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<Session> session_;
  std::atomic<bool> left_ = false;
  UnwindingProbe probe_;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_MEMBERSHIP_H_
