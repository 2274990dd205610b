#ifndef HALAY_RUNTIME_PYTHON_DISTRIBUTED_WORK_H_
#define HALAY_RUNTIME_PYTHON_DISTRIBUTED_WORK_H_

#include <ATen/core/ivalue.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "absl/time/time.h"
#include "runtime/python/distributed/call.h"
#include "runtime/python/distributed/waiting_room.h"
#include "runtime/session.h"
#include "runtime/torch/communicator.h"
#include "runtime/torch/tensor_operation.h"

namespace halay::python {

// A call in flight.
class Work final : public c10d::Work {
 public:
  // Stages the tensors, or throws, and submits nothing.
  Work(const Communicator& communicator, Call call,
       std::shared_ptr<WaitingRoom> room);

  // These are for the group, in this order and on one thread at a time.
  void Submit(Session& session, int64_t number);
  // Moves the data, and returns whether Collect would not block.
  bool Advance(absl::Duration timeout);
  // Writes the outputs, on the current stream. Throws if the call failed.
  void Collect();
  // Runs the future's callbacks, and wakes those who wait.
  void Complete(const std::optional<std::string>& error);

  int64_t number() const { return number_; }
  std::string_view name() const { return call_.name; }
  std::string Describe() const;
  c10::Device device() const { return device_; }
  // Whether it has completed, within the timeout.
  bool CompletesIn(absl::Duration timeout);

  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override;
  std::vector<at::Tensor> result() override { return call_.outputs; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    return future_;
  }
  uint64_t getSequencenumber() const override { return number_; }

 private:
  Call call_;
  const c10::Device device_;
  const std::shared_ptr<WaitingRoom> room_;
  const c10::intrusive_ptr<c10::ivalue::Future> future_;
  int64_t number_ = 0;
  std::unique_ptr<TensorOperation> operation_;  // Null for a barrier.
  Handle barrier_;
};

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_DISTRIBUTED_WORK_H_
