#include "tests/runtime/nccl/gpu_double.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "runtime/nccl/call.h"
#include "runtime/nccl/gpu.h"
#include "runtime/nccl/kernel.h"
#include "tests/runtime/nccl/fabric_double.h"
#include "tests/runtime/nccl/kernel_double.h"
#include "tests/runtime/nccl/memory_tracker.h"
#include "tests/runtime/nccl/stream_double.h"

namespace halay::nccl {
namespace {

// As in CUDA, the current device belongs to the thread.
thread_local std::vector<const GpuDouble*> entered;

}  // namespace

GpuDouble::GpuDouble(std::shared_ptr<FabricDouble> fabric, int device,
                     uint32_t seed)
    : fabric_(std::move(fabric)),
      device_(device),
      random_((seed * 64) + device + 1),
      last_handle_(static_cast<uintptr_t>(device) << 32) {
  const absl::MutexLock lock(mutex_);
  AddQueue(nullptr);
}

GpuDouble::~GpuDouble() {
  if (!comms_.empty() || !events_.empty() || queues_.size() > 1) {
    Violation("a communicator, event or stream has leaked").IgnoreError();
  }
  for (const auto& [handle, comm] : comms_) fabric_->Leave(comm.seat);
}

absl::Status GpuDouble::Violation(std::string_view what) const {
  return fabric_->Report(
      absl::InternalError(absl::StrCat("device ", device_, ": ", what)));
}

absl::Status GpuDouble::CheckCurrent() const {
  if (!entered.empty() && entered.back() == this) return absl::OkStatus();
  return Violation("called from a thread that has the wrong device");
}

Stream GpuDouble::AddQueue(Stream handle) {
  queues_[handle] = {.number = queues_made_++,
                     .thread = std::make_unique<StreamDouble>(random_())};
  return handle;
}

absl::StatusOr<GpuDouble::Queue*> GpuDouble::FindQueue(Stream stream) {
  const auto found = queues_.find(stream);
  if (found == queues_.end()) return Violation("a stream of the wrong device");
  for (const auto& [handle, comm] : comms_) {
    if (!comm.unlaunched.empty() && comm.stream == stream) {
      return Violation("used a stream while NCCL's launch is in progress");
    }
  }
  found->second.clock.Merge(host_);
  return &found->second;
}

absl::StatusOr<GpuDouble::Point*> GpuDouble::FindEvent(EventHandle event) {
  if (absl::Status status = CheckCurrent(); !status.ok()) return status;
  const auto found = events_.find(event);
  if (found == events_.end()) return Violation("an unknown event");
  return &found->second;
}

absl::StatusOr<GpuDouble::Comm*> GpuDouble::FindComm(CommHandle comm,
                                                     bool must_be_ready) {
  if (absl::Status status = CheckCurrent(); !status.ok()) return status;
  const auto found = comms_.find(comm);
  if (found == comms_.end()) return Violation("an unknown communicator");
  if (must_be_ready && found->second.in_progress) {
    return Violation("a call on a communicator that is still in progress");
  }
  return &found->second;
}

absl::Status GpuDouble::Push(Stream stream, std::span<const Access> accesses,
                             std::function<void()> task) {
  const absl::StatusOr<Queue*> found = FindQueue(stream);
  if (!found.ok()) return found.status();
  Queue& queue = **found;
  queue.clock.Tick(queue.number);
  const absl::Status status =
      memory_.Touch(accesses, queue.number, queue.clock);
  if (!status.ok()) return Violation(status.message());
  queue.thread->Push(std::move(task));
  return absl::OkStatus();
}

void GpuDouble::Synchronize(Stream stream) {
  Point point;
  {
    const absl::MutexLock lock(mutex_);
    const absl::StatusOr<Queue*> queue = FindQueue(stream);
    if (!queue.ok()) return;
    point = {.clock = (*queue)->clock, .reached = (*queue)->thread->Mark()};
  }
  point.reached->WaitForNotification();
  const absl::MutexLock lock(mutex_);
  host_.Merge(point.clock);
}

void GpuDouble::Upload(Stream stream, void* to,
                       std::span<const std::byte> from) {
  const absl::MutexLock lock(mutex_);
  Push(stream, {{{.start = to, .count = from.size(), .writes = true}}},
       [to, bytes = std::vector(from.begin(), from.end())] {
         std::ranges::copy(bytes, static_cast<std::byte*>(to));
       })
      .IgnoreError();
}

void GpuDouble::Download(Stream stream, const void* from,
                         std::span<std::byte> to) {
  {
    const absl::MutexLock lock(mutex_);
    Push(stream, {{{.start = from, .count = to.size()}}}, [from, to] {
      std::copy_n(static_cast<const std::byte*>(from), to.size(), to.data());
    }).IgnoreError();
  }
  Synchronize(stream);
}

std::shared_ptr<absl::Notification> GpuDouble::Hold(Stream stream) {
  auto released = std::make_shared<absl::Notification>();
  const absl::MutexLock lock(mutex_);
  Push(stream, {}, [released] {
    released->WaitForNotification();
  }).IgnoreError();
  return released;
}

void GpuDouble::BreakNetwork() {
  const absl::MutexLock lock(mutex_);
  for (const auto& [handle, comm] : comms_) {
    fabric_->Fail(comm.seat, absl::InternalError("the network is down"));
  }
}

void GpuDouble::Fault() {
  const absl::MutexLock lock(mutex_);
  faulted_ = true;
}

void GpuDouble::StallFinalize() {
  const absl::MutexLock lock(mutex_);
  finalize_stalls_ = true;
}

std::shared_ptr<absl::Notification> GpuDouble::HoldAborts() {
  const absl::MutexLock lock(mutex_);
  return aborts_released_ = std::make_shared<absl::Notification>();
}

GpuDouble::Tally GpuDouble::tally() const {
  const absl::MutexLock lock(mutex_);
  return tally_;
}

absl::Status GpuDouble::Enter() {
  entered.push_back(this);
  return absl::OkStatus();
}

void GpuDouble::Leave() {
  if (CheckCurrent().ok()) entered.pop_back();
}

absl::StatusOr<void*> GpuDouble::Allocate(size_t bytes) {
  if (absl::Status status = CheckCurrent(); !status.ok()) return status;
  if (bytes >> 32 != 0) return absl::ResourceExhaustedError("out of memory");
  const absl::MutexLock lock(mutex_);
  ++tally_.host_waits;
  return memory_.Allocate(bytes);
}

void GpuDouble::Free(void* memory) {
  if (!CheckCurrent().ok()) return;
  const absl::MutexLock lock(mutex_);
  ++tally_.host_waits;
  const absl::Status status = memory_.Free(memory, host_);
  if (!status.ok()) Violation(status.message()).IgnoreError();
}

absl::StatusOr<Stream> GpuDouble::CreateStream() {
  if (absl::Status status = CheckCurrent(); !status.ok()) return status;
  const absl::MutexLock lock(mutex_);
  return AddQueue(std::bit_cast<Stream>(++last_handle_));
}

void GpuDouble::DestroyStream(Stream stream) {
  if (!CheckCurrent().ok()) return;
  Synchronize(stream);
  const absl::MutexLock lock(mutex_);
  ++tally_.host_waits;
  queues_.erase(stream);
}

absl::StatusOr<EventHandle> GpuDouble::Record(Stream stream) {
  if (absl::Status status = CheckCurrent(); !status.ok()) return status;
  const absl::MutexLock lock(mutex_);
  const absl::StatusOr<Queue*> queue = FindQueue(stream);
  if (!queue.ok()) return queue.status();
  const EventHandle event{++last_handle_};
  events_[event] = {.clock = (*queue)->clock,
                    .reached = (*queue)->thread->Mark()};
  return event;
}

absl::Status GpuDouble::Wait(Stream stream, EventHandle event) {
  const absl::MutexLock lock(mutex_);
  const absl::StatusOr<Point*> point = FindEvent(event);
  if (!point.ok()) return point.status();
  absl::Status status = Push(stream, {}, [reached = (*point)->reached] {
    reached->WaitForNotification();
  });
  if (status.ok()) queues_[stream].clock.Merge((*point)->clock);
  return status;
}

absl::StatusOr<bool> GpuDouble::Reached(EventHandle event) {
  const absl::MutexLock lock(mutex_);
  const absl::StatusOr<Point*> point = FindEvent(event);
  if (!point.ok()) return point.status();
  if (faulted_) return absl::InternalError("an illegal memory access");
  if (!(*point)->reached->HasBeenNotified()) return false;
  host_.Merge((*point)->clock);
  return true;
}

void GpuDouble::DestroyEvent(EventHandle event) {
  const absl::MutexLock lock(mutex_);
  if (FindEvent(event).ok()) events_.erase(event);
}

absl::Status GpuDouble::Signal(Stream stream, int descriptor) {
  if (absl::Status status = CheckCurrent(); !status.ok()) return status;
  const absl::MutexLock lock(mutex_);
  return Push(stream, {}, [this, descriptor] {
    if (eventfd_write(descriptor, 1) != 0) {
      Violation("signalled a closed descriptor").IgnoreError();
    }
  });
}

absl::Status GpuDouble::Launch(Stream stream, const Kernel& kernel) {
  if (absl::Status status = CheckCurrent(); !status.ok()) return status;
  if (kernel.size == 0 || kernel.blocks() <= 0) return Violation("no blocks");
  const absl::MutexLock lock(mutex_);
  ++tally_.kernels;
  return Push(stream, AccessesOf(kernel), [kernel] { RunOnHost(kernel); });
}

absl::StatusOr<std::string> GpuDouble::MakeUniqueId() {
  if (absl::Status status = CheckCurrent(); !status.ok()) return status;
  return fabric_->MakeUniqueId();
}

absl::StatusOr<CommHandle> GpuDouble::Connect(std::string_view unique_id,
                                              int place, int size) {
  if (absl::Status status = CheckCurrent(); !status.ok()) return status;
  const Seat seat = {
      .id = std::string(unique_id), .place = place, .members = size};
  const absl::Status status = fabric_->Join(seat, device_);
  if (!status.ok()) return Violation(status.message());
  const absl::MutexLock lock(mutex_);
  ++tally_.connected;
  const CommHandle comm{++last_handle_};
  comms_[comm].seat = seat;
  return comm;
}

absl::Status GpuDouble::Issue(CommHandle comm, Stream stream,
                              std::span<const Call> group) {
  const absl::MutexLock lock(mutex_);
  const absl::StatusOr<Comm*> found = FindComm(comm, /*must_be_ready=*/true);
  if (!found.ok()) return found.status();
  Comm& state = **found;
  if (state.finalized) return Violation("a call on a finalized communicator");
  absl::Status status = FindQueue(stream).status();
  if (status.ok()) status = fabric_->Report(fabric_->Admit(state.seat, group));
  if (!status.ok()) return status;
  ++tally_.groups;
  state.in_progress = true;
  state.unlaunched.assign(group.begin(), group.end());
  state.stream = stream;
  return absl::OkStatus();
}

absl::Status GpuDouble::LaunchGroup(Comm& comm) {
  const std::vector<Call> group = std::exchange(comm.unlaunched, {});
  std::vector<Access> accesses;
  for (const Call& call : group) {
    for (const Access& access :
         AccessesOf(call, comm.seat.place, comm.seat.members)) {
      accesses.push_back(access);
    }
  }
  absl::Status status =
      Push(comm.stream, accesses,
           [this, seat = comm.seat, group] { fabric_->Execute(seat, group); });
  if (status.ok()) comm.drained = queues_[comm.stream].thread->Mark();
  return status;
}

absl::Status GpuDouble::Finalize(CommHandle comm) {
  const absl::MutexLock lock(mutex_);
  const absl::StatusOr<Comm*> found = FindComm(comm, /*must_be_ready=*/true);
  if (!found.ok()) return found.status();
  (*found)->in_progress = true;
  (*found)->finalized = true;
  return absl::OkStatus();
}

absl::StatusOr<bool> GpuDouble::Ready(CommHandle comm) {
  const absl::MutexLock lock(mutex_);
  const absl::StatusOr<Comm*> found = FindComm(comm, /*must_be_ready=*/false);
  if (!found.ok()) return found.status();
  Comm& state = **found;
  absl::StatusOr<bool> connected = fabric_->State(state.seat);
  if (!connected.value_or(false) || !state.in_progress) return connected;
  const bool busy = state.drained && !state.drained->HasBeenNotified();
  if (random_() % 2 == 0 || (state.finalized && (busy || finalize_stalls_))) {
    return false;
  }
  state.in_progress = false;
  if (state.unlaunched.empty()) return true;
  if (absl::Status status = LaunchGroup(state); !status.ok()) return status;
  return true;
}

void GpuDouble::Destroy(CommHandle comm) {
  const absl::MutexLock lock(mutex_);
  const absl::StatusOr<Comm*> found = FindComm(comm, /*must_be_ready=*/true);
  if (!found.ok()) return;
  if (!(*found)->finalized) {
    Violation("destroyed a communicator without finalizing it").IgnoreError();
  }
  ++tally_.destroyed;
  ++tally_.host_waits;
  fabric_->Leave((*found)->seat);
  comms_.erase(comm);
}

void GpuDouble::Abort(std::span<const CommHandle> comms) {
  const auto released = [this] {
    const absl::MutexLock lock(mutex_);
    return aborts_released_;
  }();
  if (released) released->WaitForNotification();
  std::vector<std::shared_ptr<absl::Notification>> ends;
  for (const CommHandle comm : comms) {
    const absl::MutexLock lock(mutex_);
    const absl::StatusOr<Comm*> found = FindComm(comm, /*must_be_ready=*/false);
    if (!found.ok()) continue;
    ++tally_.aborted;
    ++tally_.host_waits;
    fabric_->Leave((*found)->seat);
    if ((*found)->drained) ends.push_back((*found)->drained);
    comms_.erase(comm);
  }
  for (const auto& end : ends) end->WaitForNotification();
}

}  // namespace halay::nccl
