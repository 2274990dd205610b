// One Perfetto trace of all ranks, on rank 0's clock.

#ifndef HALAY_RUNTIME_TIMELINE_TIMELINE_H_
#define HALAY_RUNTIME_TIMELINE_TIMELINE_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace halay {

enum class Activity : uint8_t {
  kNegotiation,  // From submitting a new operation until it is launched.
  kWaiting,      // The same for a cached one: the other ranks are not ready.
  kTransfer,     // From its launch until it completes.
  kForward,
  kBackward,
  kOptimizer,
};

// Thread-safe. Spans reach rank 0 as messages, which the session carries.
class Timeline {
 public:
  using Clock = std::chrono::steady_clock;

  struct Message {
    int rank = 0;
    std::string bytes;
  };

  // Only rank 0 opens `file`.
  static absl::StatusOr<std::unique_ptr<Timeline>> Create(
      int rank, int size, const std::string& file);

  // Leaves a valid file of what has arrived, even without Finish.
  virtual ~Timeline() = default;

  // While it is not, spans are dropped and need not be made.
  virtual bool recording() const { return true; }
  // Spans may overlap in any way.
  virtual void Add(Activity activity, std::string_view name,
                   Clock::time_point begin, Clock::time_point end) = 0;

  // The rest is for the session, which sends what there is whenever it runs.
  virtual std::vector<Message> TakeMessages() = 0;
  virtual void Receive(int rank, std::string_view bytes) = 0;

  // A rank that leaves calls Close, carries messages until closed(), and then
  // calls Finish. So rank 0 stays until it has every rank's last span.
  virtual void Close() = 0;
  virtual bool closed() const = 0;
  virtual absl::Status Finish() = 0;
};

// Adds a span for its own lifetime, unless `timeline` is null.
class ScopedSpan {
 public:
  ScopedSpan(Timeline* timeline, Activity activity, std::string_view name)
      : timeline_(timeline), activity_(activity), name_(name) {}
  ScopedSpan(const ScopedSpan&) = delete;
  ScopedSpan& operator=(const ScopedSpan&) = delete;
  ~ScopedSpan() {
    if (timeline_ == nullptr) return;
    timeline_->Add(activity_, name_, begin_, Timeline::Clock::now());
  }

 private:
  Timeline* timeline_;
  Activity activity_;
  std::string name_;
  Timeline::Clock::time_point begin_ = Timeline::Clock::now();
};

}  // namespace halay

#endif  // HALAY_RUNTIME_TIMELINE_TIMELINE_H_
