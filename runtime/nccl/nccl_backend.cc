#include "runtime/nccl/nccl_backend.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "runtime/backend.h"
#include "runtime/buffer.h"
#include "runtime/collective.h"
#include "runtime/device_backend.h"
#include "runtime/device_event.h"
#include "runtime/nccl/communicators.h"
#include "runtime/nccl/deadline.h"
#include "runtime/nccl/gpu.h"
#include "runtime/nccl/kernel.h"
#include "runtime/nccl/planner.h"
#include "runtime/nccl/resources.h"
#include "runtime/nccl/shared_memory.h"
#include "runtime/nccl/steps.h"

namespace halay {
namespace nccl {
namespace {

// CUDA blocks a launch when about a thousand are queued. Behind a collective
// that will never end, the host would then be unable to abort it.
constexpr uint64_t kMaxQueuedSteps = 256;
constexpr uint64_t kStepsPerMark = kMaxQueuedSteps / 4;

constexpr absl::Duration kShortestPoll = absl::Microseconds(20);
constexpr absl::Duration kLongestPoll = absl::Milliseconds(20);

// An eventfd that the device rings.
class Bell {
 public:
  Bell() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}
  Bell(Bell&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Bell& operator=(Bell&&) = delete;
  ~Bell() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

  void Expect() { ++expected_; }
  // Makes no system call while no ring is due.
  void Clear() {
    eventfd_t rings = 0;
    if (expected_ > 0 && eventfd_read(descriptor_, &rings) == 0) {
      expected_ -= rings;
    }
  }

 private:
  int descriptor_;
  uint64_t expected_ = 0;
};

// A bucket, from its launch until the device has finished it.
struct Work {
  const Collective& first() const {
    return bucket.transfers.front().collective;
  }
  bool communicates() const {
    return bucket.ranks.size() > 1 && first().kind != CollectiveKind::kBarrier;
  }

  Bucket bucket;
  std::vector<Step> steps;
  size_t next_step = 0;
  bool begun = false;
};

// A point in the stream, by which the host follows the device.
struct Mark {
  std::shared_ptr<Event> event;
  uint64_t steps = 0;  // How many the stream had been given.
  bool ends_bucket = false;
};

absl::Status Annotate(const absl::Status& status, const Work& work) {
  const std::string& name = work.first().name;
  return {status.code(),
          absl::StrCat(
              name.empty() ? "an unnamed operation"
                           : absl::StrCat("\"", name, "\""),
              work.first().process_set == kWorld
                  ? ""
                  : absl::StrCat(" of process set ", work.first().process_set),
              " failed on the GPU: ", status.message())};
}

// What the device may still be using when a backend ends.
struct Remains {
  void operator()() {
    const GpuScope scope(*gpu);
    if (!scope.ok()) return;
    if (work.empty()) {
      communicators.Close();
    } else {
      communicators.Abort();
    }
  }

  std::shared_ptr<Gpu> gpu;
  Communicators communicators;
  std::deque<Work> work;
  std::deque<Mark> marks;
  Bell bell;
  std::unique_ptr<Buffer> memory;
  // Last, so that they drain before anything that they use is released.
  OwnedStream stream;
  OwnedStream bell_stream;
};

class NcclBackend final : public DeviceBackend {
 public:
  NcclBackend(const std::shared_ptr<Gpu>& gpu, const DeviceSetting& setting,
              const BackendOptions& options, Bell bell,
              std::unique_ptr<Buffer> memory, OwnedStream stream,
              OwnedStream bell_stream)
      : gpu_(gpu),
        rank_(setting.rank),
        device_(setting.device),
        release_timeout_(options.finalize_timeout + options.abort_timeout),
        communicators_(gpu, setting, options),
        bell_(std::move(bell)),
        memory_(std::move(memory)),
        scratch_(Scratch::Carve(memory_->data(), options.scratch_bytes)),
        stream_(std::move(stream)),
        bell_stream_(std::move(bell_stream)) {}

  ~NcclBackend() override {
    ReleaseWithin(release_timeout_, rank_,
                  Remains{.gpu = gpu_,
                          .communicators = std::move(communicators_),
                          .work = std::move(work_),
                          .marks = std::move(marks_),
                          .bell = std::move(bell_),
                          .memory = std::move(memory_),
                          .stream = std::move(stream_),
                          .bell_stream = std::move(bell_stream_)});
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes) override {
    return AllocateBuffer(gpu_, bytes);
  }

  absl::StatusOr<std::shared_ptr<DeviceEvent>> Record(void* stream) override {
    return Event::Record(gpu_, stream);
  }

  void Launch(Bucket bucket) override {
    Work& work = work_.emplace_back(Work{.bucket = std::move(bucket)});
    const std::optional<DeviceStream>& device = work.first().device;
    if (device && device->device != device_) {
      error_.Update(Annotate(
          absl::InternalError(absl::StrCat("it lies on GPU ", device->device,
                                           ", and this rank uses ", device_)),
          work));
    }
  }

  absl::StatusOr<bool> Progress() override {
    bell_.Clear();
    if (error_.ok() && !poll_interval()) return false;
    const GpuScope scope(*gpu_);
    error_.Update(scope.status());
    const std::pair before = {steps_given_, steps_done_};
    if (error_.ok()) error_ = Advance();
    // Aborting is left to the destructor. Done here, it would fail the peers
    // before the session has told the cause, and one of them might be blamed.
    if (!error_.ok()) return error_;
    return before != std::pair{steps_given_, steps_done_};
  }

  uint64_t completed() const override { return completed_; }

  std::shared_ptr<DeviceEvent> TakeEnqueued() override {
    if (untaken_.empty()) return nullptr;
    std::shared_ptr<DeviceEvent> event = std::move(untaken_.front());
    untaken_.pop_front();
    return event;
  }

  void Receive(int rank, std::string_view message) override {
    error_.Update(communicators_.Receive(rank, message));
    if (waiting_since_) waiting_since_ = absl::Now();
  }

  void Forget(int process_set) override { communicators_.Forget(process_set); }

  int descriptor() const override { return bell_.descriptor(); }

  std::optional<absl::Duration> poll_interval() const override {
    // NCCL takes microseconds to launch and seconds to connect, and announces
    // neither. Backing off adds no more than a quarter to either.
    if (waiting_since_) {
      return std::clamp((absl::Now() - *waiting_since_) / 4, kShortestPoll,
                        kLongestPoll);
    }
    if (work_.empty() && !communicators_.has_retired()) return std::nullopt;
    return kLongestPoll;
  }

 private:
  absl::Status Advance() {
    absl::Status status = FollowDevice();
    while (status.ok() && enqueued_ < work_.size()) {
      Work& work = work_[enqueued_];
      const absl::StatusOr<bool> moved = Enqueue(work);
      if (!moved.ok()) return Annotate(moved.status(), work);
      if (!*moved) break;
    }
    if (status.ok() && work_.empty()) communicators_.Collect();
    return status;
  }

  absl::Status FollowDevice() {
    while (!marks_.empty()) {
      const Work& oldest = work_.front();
      const absl::StatusOr<bool> reached = marks_.front().event->Reached();
      absl::Status status = reached.status();
      // Second, since a collective that fails may still end.
      if (status.ok() && oldest.communicates()) {
        status = communicators_.Check(oldest.first().process_set);
      }
      if (!status.ok()) return Annotate(status, oldest);
      if (!*reached) break;
      steps_done_ = marks_.front().steps;
      if (marks_.front().ends_bucket) {
        work_.pop_front();
        --enqueued_;
        ++completed_;
      }
      marks_.pop_front();
    }
    return absl::OkStatus();
  }

  // Gives the stream the next thing of `work`, if it can take it now.
  absl::StatusOr<bool> Enqueue(Work& work) {
    // NCCL launches from a thread of its own. Until it has, whatever else went
    // to the stream could overtake the collective.
    if (work.communicates()) {
      absl::StatusOr<bool> ready =
          communicators_.Ready(work.first().process_set, work.bucket.ranks);
      if (!ready.value_or(false)) {
        if (!waiting_since_) waiting_since_ = absl::Now();
        return ready;
      }
      waiting_since_.reset();
    }
    absl::Status status;
    if (work.begun && work.next_step == work.steps.size()) {
      status = End(work);
    } else if (steps_given_ - steps_marked_ >= kStepsPerMark) {
      status = AddMark(/*ends_bucket=*/false);
    } else if (steps_given_ - steps_done_ >= kMaxQueuedSteps) {
      return false;
    } else {
      status = work.begun ? RunStep(work) : Begin(work);
    }
    if (!status.ok()) return status;
    return true;
  }

  absl::Status Begin(Work& work) {
    work.begun = true;
    work.steps = PlanBucket(work.bucket, rank_, scratch_);
    ++steps_given_;
    absl::Status status;
    const DeviceEvent* last = nullptr;
    for (const Transfer& transfer : work.bucket.transfers) {
      if (transfer.ready == nullptr || transfer.ready.get() == last) continue;
      last = transfer.ready.get();
      status.Update(last->Precede(stream_.get()));
    }
    return status;
  }

  absl::Status RunStep(Work& work) {
    ++steps_given_;
    const Step& step = work.steps[work.next_step++];
    if (const auto* kernel = std::get_if<Kernel>(&step)) {
      return gpu_->Launch(stream_.get(), *kernel);
    }
    return communicators_.Issue(work.first().process_set, stream_.get(),
                                std::get<Group>(step));
  }

  absl::Status End(Work& work) {
    ++steps_given_;
    absl::Status status = AddMark(/*ends_bucket=*/true);
    if (!status.ok()) return status;
    work.steps.clear();
    untaken_.push_back(marks_.back().event);
    ++enqueued_;
    return absl::OkStatus();
  }

  absl::Status AddMark(bool ends_bucket) {
    absl::StatusOr<std::shared_ptr<Event>> event =
        Event::Record(gpu_, stream_.get());
    if (!event.ok()) return event.status();
    absl::Status status = (*event)->Precede(bell_stream_.get());
    if (status.ok()) {
      status = gpu_->Signal(bell_stream_.get(), bell_.descriptor());
    }
    if (!status.ok()) return status;
    bell_.Expect();
    steps_marked_ = steps_given_;
    marks_.push_back({.event = *std::move(event),
                      .steps = steps_given_,
                      .ends_bucket = ends_bucket});
    return absl::OkStatus();
  }

  const std::shared_ptr<Gpu> gpu_;
  const int rank_;
  const int device_;
  const absl::Duration release_timeout_;
  Communicators communicators_;
  absl::Status error_;

  std::deque<Work> work_;
  size_t enqueued_ = 0;  // How many of `work_` the stream has in full.
  uint64_t completed_ = 0;
  std::deque<Mark> marks_;
  std::deque<std::shared_ptr<DeviceEvent>> untaken_;
  uint64_t steps_given_ = 0;
  uint64_t steps_marked_ = 0;
  uint64_t steps_done_ = 0;
  std::optional<absl::Time> waiting_since_;  // For a communicator.

  Bell bell_;
  std::unique_ptr<Buffer> memory_;
  Scratch scratch_;
  OwnedStream stream_;
  // Ringing stalls a stream until a host thread has run, so it has its own.
  OwnedStream bell_stream_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceBackend>> MakeBackend(
    const std::shared_ptr<Gpu>& gpu, const DeviceSetting& setting,
    const BackendOptions& options) {
  if (options.scratch_bytes % 16 != 0 || setting.size > Scratch::kTiles ||
      options.scratch_bytes / 16 < static_cast<size_t>(setting.size)) {
    return absl::InvalidArgumentError(
        absl::StrCat(setting.size, " ranks cannot share ",
                     options.scratch_bytes, " bytes of scratch memory"));
  }
  Bell bell;
  if (bell.descriptor() < 0) return absl::ErrnoToStatus(errno, "eventfd");
  absl::StatusOr<std::unique_ptr<Buffer>> memory =
      AllocateBuffer(gpu, Scratch::BytesFor(options.scratch_bytes));
  if (!memory.ok()) return memory.status();
  absl::StatusOr<OwnedStream> stream = CreateStream(gpu);
  if (!stream.ok()) return stream.status();
  absl::StatusOr<OwnedStream> bell_stream = CreateStream(gpu);
  if (!bell_stream.ok()) return bell_stream.status();
  return std::make_unique<NcclBackend>(gpu, setting, options, std::move(bell),
                                       *std::move(memory), *std::move(stream),
                                       *std::move(bell_stream));
}

}  // namespace nccl

absl::StatusOr<std::unique_ptr<DeviceBackend>> MakeNcclBackend(
    const DeviceSetting& setting) {
  const absl::StatusOr<std::shared_ptr<nccl::Gpu>> gpu =
      nccl::OpenCudaGpu(setting.device);
  if (!gpu.ok()) return gpu.status();
  if (setting.size > 1) nccl::FitNcclInto(nccl::Room::Of("/dev/shm"));
  return nccl::MakeBackend(*gpu, setting);
}

}  // namespace halay
