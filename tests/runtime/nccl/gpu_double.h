// Test double of a GPU with CUDA and NCCL. Its streams are threads, its memory
// is the host's, and its kernels are the real ones' code. A call that breaks a
// rule returns an error if it can, and is listed in the fabric's violations.

#ifndef HALAY_TESTS_RUNTIME_NCCL_GPU_DOUBLE_H_
#define HALAY_TESTS_RUNTIME_NCCL_GPU_DOUBLE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "runtime/nccl/call.h"
#include "runtime/nccl/gpu.h"
#include "runtime/nccl/kernel.h"
#include "tests/runtime/nccl/fabric_double.h"
#include "tests/runtime/nccl/memory_tracker.h"
#include "tests/runtime/nccl/stream_double.h"

namespace halay::nccl {

class GpuDouble final : public Gpu {
 public:
  struct Tally {
    int host_waits = 0;  // Calls that may wait for the device.
    int kernels = 0;
    int groups = 0;
    int connected = 0;
    int destroyed = 0;
    int aborted = 0;
  };

  // The null stream is a default stream of its own.
  GpuDouble(std::shared_ptr<FabricDouble> fabric, int device, uint32_t seed);
  ~GpuDouble() override;

  // What a program does with a GPU. These need no Enter, and only Download
  // waits. A held stream runs nothing more until it is notified.
  void Upload(Stream stream, void* to, std::span<const std::byte> from);
  void Download(Stream stream, const void* from, std::span<std::byte> to);
  std::shared_ptr<absl::Notification> Hold(Stream stream);

  // Gives every communicator an asynchronous error.
  void BreakNetwork();
  // As a kernel's fault does, makes every later query of an event fail.
  void Fault();
  // From now on, finalizing never ends.
  void StallFinalize();
  // From now on, aborting does nothing until it is notified.
  std::shared_ptr<absl::Notification> HoldAborts();
  Tally tally() const;

  absl::Status Enter() override;
  void Leave() override;
  absl::StatusOr<void*> Allocate(size_t bytes) override;
  void Free(void* memory) override;
  absl::StatusOr<Stream> CreateStream() override;
  void DestroyStream(Stream stream) override;
  absl::StatusOr<EventHandle> Record(Stream stream) override;
  absl::Status Wait(Stream stream, EventHandle event) override;
  absl::StatusOr<bool> Reached(EventHandle event) override;
  void DestroyEvent(EventHandle event) override;
  absl::Status Signal(Stream stream, int descriptor) override;
  absl::Status Launch(Stream stream, const Kernel& kernel) override;
  absl::StatusOr<std::string> MakeUniqueId() override;
  absl::StatusOr<CommHandle> Connect(std::string_view unique_id, int place,
                                     int size) override;
  absl::Status Issue(CommHandle comm, Stream stream,
                     std::span<const Call> group) override;
  absl::Status Finalize(CommHandle comm) override;
  absl::StatusOr<bool> Ready(CommHandle comm) override;
  void Destroy(CommHandle comm) override;
  void Abort(std::span<const CommHandle> comms) override;

 private:
  struct Queue {
    size_t number = 0;
    VectorClock clock;
    std::unique_ptr<StreamDouble> thread;
  };
  // A point in a stream's work.
  struct Point {
    VectorClock clock;
    std::shared_ptr<absl::Notification> reached;
  };
  struct Comm {
    Seat seat;
    bool in_progress = true;
    bool finalized = false;
    // Goes to the stream only when Ready first says so.
    std::vector<Call> unlaunched;
    Stream stream = nullptr;
    std::shared_ptr<absl::Notification> drained;
  };

  absl::Status Violation(std::string_view what) const;
  absl::Status CheckCurrent() const;
  Stream AddQueue(Stream handle) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Queue*> FindQueue(Stream stream)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Point*> FindEvent(EventHandle event)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Comm*> FindComm(CommHandle comm, bool must_be_ready)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Push(Stream stream, std::span<const Access> accesses,
                    std::function<void()> task)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status LaunchGroup(Comm& comm) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Synchronize(Stream stream) ABSL_LOCKS_EXCLUDED(mutex_);

  const std::shared_ptr<FabricDouble> fabric_;
  const int device_;

  mutable absl::Mutex mutex_;
  std::minstd_rand random_ ABSL_GUARDED_BY(mutex_);
  uintptr_t last_handle_ ABSL_GUARDED_BY(mutex_);
  size_t queues_made_ ABSL_GUARDED_BY(mutex_) = 0;
  Tally tally_ ABSL_GUARDED_BY(mutex_);
  bool faulted_ ABSL_GUARDED_BY(mutex_) = false;
  bool finalize_stalls_ ABSL_GUARDED_BY(mutex_) = false;
  std::shared_ptr<absl::Notification> aborts_released_ ABSL_GUARDED_BY(mutex_);
  VectorClock host_ ABSL_GUARDED_BY(mutex_);  // What the host has seen finish.
  MemoryTracker memory_ ABSL_GUARDED_BY(mutex_);
  std::map<EventHandle, Point> events_ ABSL_GUARDED_BY(mutex_);
  std::map<CommHandle, Comm> comms_ ABSL_GUARDED_BY(mutex_);
  std::map<Stream, Queue> queues_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace halay::nccl

#endif  // HALAY_TESTS_RUNTIME_NCCL_GPU_DOUBLE_H_
