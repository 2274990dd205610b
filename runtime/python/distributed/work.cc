#include "runtime/python/distributed/work.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/GradMode.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "runtime/torch/error.h"

namespace halay::python {
namespace {

c10::Device DeviceOf(const std::vector<at::Tensor>& tensors) {
  const auto found = std::ranges::find_if(tensors, &at::Tensor::is_cuda);
  return found == tensors.end() ? c10::Device(at::kCPU) : found->device();
}

// A future that knows its devices orders its users' streams after the result.
c10::intrusive_ptr<c10::ivalue::Future> FutureFor(
    const std::vector<at::Tensor>& tensors) {
  std::vector<c10::Device> devices;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.is_cuda()) devices.push_back(tensor.device());
  }
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                  std::move(devices));
}

}  // namespace

Work::Work(const Communicator& communicator, Call call,
           std::shared_ptr<WaitingRoom> room)
    : c10d::Work(communicator.rank(), call.type),
      call_(std::move(call)),
      device_(DeviceOf(call_.inputs)),
      room_(std::move(room)),
      future_(FutureFor(call_.inputs)) {
  if (call_.request.settings.kind == CollectiveKind::kBarrier) return;
  const c10::NoGradGuard no_grad;
  operation_ = std::make_unique<TensorOperation>(
      communicator, std::move(call_.request), std::move(call_.inputs));
}

void Work::Submit(Session& session, int64_t number) {
  number_ = number;
  if (operation_ != nullptr) {
    operation_->Submit();
  } else {
    barrier_ = session.Submit({.kind = CollectiveKind::kBarrier});
  }
}

bool Work::Advance(absl::Duration timeout) {
  return operation_ != nullptr ? operation_->WaitFor(timeout)
                               : barrier_.WaitFor(timeout);
}

void Work::Collect() {
  // A program may keep the work for long, and should not keep its copies.
  const std::unique_ptr<TensorOperation> operation = std::move(operation_);
  const auto deliver = std::exchange(call_.deliver, nullptr);
  ThrowIfError(std::exchange(barrier_, {}).Wait());
  if (operation == nullptr) return;
  // Other backends write behind autograd's back, in inference tensors too.
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  operation->Wait();
  if (deliver) deliver(*operation);
}

void Work::Complete(const std::optional<std::string>& error) {
  std::exception_ptr exception;
  if (error) {
    exception = std::make_exception_ptr(c10::DistBackendError(*error));
    future_->setError(exception);
  } else {
    future_->markCompleted(call_.outputs);
  }
  finish(exception);
}

std::string Work::Describe() const {
  return absl::StrCat(call_.name, " (call ", number_, ")");
}

bool Work::CompletesIn(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  return cv_.wait_for(lock, absl::ToChronoNanoseconds(timeout),
                      [this] { return completed_; });
}

bool Work::wait(std::chrono::milliseconds timeout) {
  if (isCompleted()) return c10d::Work::wait();
  if (room_->IsCompleter()) {
    if (!future_->completed()) {
      throw c10::DistBackendError(absl::StrCat(
          "a callback cannot wait for ", Describe(),
          ", which completes after it; use torch.futures.collect_all"));
    }
    future_->waitAndThrow();
    return true;
  }
  if (timeout <= kNoTimeout) {
    room_->Wait(number_, call_.name,
                [this](absl::Duration slice) { return CompletesIn(slice); });
    return c10d::Work::wait();
  }
  // Not in the waiting room: a thread that will give up is in no deadlock.
  const absl::Time deadline = absl::Now() + absl::FromChrono(timeout);
  while (!CompletesIn(
      std::min(deadline - absl::Now(), WaitingRoom::kSignalInterval))) {
    room_->AnswerSignals();
    if (absl::Now() < deadline) continue;
    throw c10::DistBackendError(
        absl::StrCat(Describe(), " is still in flight after ",
                     absl::FormatDuration(absl::FromChrono(timeout))));
  }
  return c10d::Work::wait();
}

void Work::synchronize() {
  if (!device_.is_cpu()) future_->wait();
  c10d::Work::synchronize();
}

}  // namespace halay::python
