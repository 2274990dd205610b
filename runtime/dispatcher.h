#ifndef HALAY_RUNTIME_DISPATCHER_H_
#define HALAY_RUNTIME_DISPATCHER_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/backend.h"
#include "runtime/device_slot.h"
#include "runtime/operation.h"
#include "runtime/replay.h"
#include "runtime/submission.h"
#include "runtime/timeline/timeline.h"

namespace halay {

using Operations = absl::InlinedVector<std::shared_ptr<Operation>, 2>;

// Keeps the operations in flight: it makes buckets of what Replay launches,
// gives them to their backend, and finishes them as they complete.
class Dispatcher {
 public:
  // A launch that has completed, or an operation that has failed.
  struct Record {
    Replay::Key key;
    size_t tensors = 0;
    int64_t step = 0;
    absl::Status status;
  };

  // `timeline` may be null. It, `host` and `step` are used until Close.
  Dispatcher(int rank, Backend& host, DeviceSlot& device, Timeline* timeline,
             const std::atomic<int64_t>& step)
      : rank_(rank),
        host_(host),
        device_(device),
        timeline_(timeline),
        step_(step) {}

  // Takes all of it but the request.
  Replay::Ticket Hold(Submission& submission);
  // For what is held.
  void End(Replay::Ticket ticket, absl::StatusOr<int> result);
  // For what is not.
  void End(std::shared_ptr<Operation> operation, absl::StatusOr<int> result);

  // The errors of these three are final. The others return whether anything
  // happened.
  absl::Status Launch(Replay::Launch& launch);
  absl::StatusOr<bool> ProgressHost();
  absl::StatusOr<bool> ProgressDevice();

  // A message waits until there is a device backend to read it.
  void PostToDevice(int rank, std::string message) {
    device_mail_.emplace_back(rank, std::move(message));
  }

  // Fails everything. The backends must be gone, so that nothing touches a
  // caller's buffer once its wait is over.
  void Close(const absl::Status& outcome);

  // The operations that have reached a new stage since the last call.
  Operations TakeAdvanced() { return std::exchange(advanced_, {}); }

  // Of the first bucket that has not completed, in one set or in any.
  std::optional<Replay::Key> OldestLaunched(
      std::optional<int> process_set = {}) const;
  // Of those that are not launched yet.
  std::vector<Replay::Ticket> TicketsOf(
      std::span<const Operation* const> operations) const;
  size_t held() const { return held_.size(); }
  // The last few, the latest last.
  std::vector<Record> History() const;
  // Changes whenever an operation comes, is launched or ends.
  uint64_t activity() const { return next_ticket_ + launches_ + records_; }
  bool idle() const {
    return held_.empty() && host_lane_.flights.empty() &&
           device_lane_.flights.empty();
  }

 private:
  struct Held {
    std::shared_ptr<Operation> operation;
    std::vector<Transfer> transfers;
    Timeline::Clock::time_point time;
  };
  // One launch.
  struct Flight {
    uint64_t last_bucket = 0;  // Counted from 1 in its lane.
    Operations operations;
    Replay::Key first;
    size_t tensors = 0;
    Timeline::Clock::time_point time;
  };
  struct Lane {
    std::deque<Flight> flights;
    uint64_t launched = 0;
  };

  std::vector<Transfer> Gather(Replay::Launch& launch, Flight& flight);
  absl::Status Dispatch(Replay::Launch& launch, std::vector<Transfer> transfers,
                        Lane& lane);
  bool Land(Lane& lane, uint64_t completed);
  Record& NextRecord();

  int rank_;
  Backend& host_;
  DeviceSlot& device_;
  Timeline* timeline_;
  const std::atomic<int64_t>& step_;

  Replay::Ticket next_ticket_ = 0;
  absl::flat_hash_map<Replay::Ticket, Held> held_;
  Lane host_lane_;
  Lane device_lane_;
  uint64_t enqueued_ = 0;  // Of the device's buckets.
  std::vector<std::pair<int, std::string>> device_mail_;
  Operations advanced_;
  uint64_t launches_ = 0;
  std::array<Record, 16> history_;  // A ring.
  uint64_t records_ = 0;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_DISPATCHER_H_
