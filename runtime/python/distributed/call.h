#ifndef HALAY_RUNTIME_PYTHON_DISTRIBUTED_CALL_H_
#define HALAY_RUNTIME_PYTHON_DISTRIBUTED_CALL_H_

#include <ATen/core/Tensor.h>

#include <chrono>
#include <functional>
#include <string_view>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "runtime/torch/tensor_operation.h"

namespace halay::python {

// One call of torch.distributed, in Halay's terms.
struct Call {
  std::string_view name;  // A literal: the Python function's.
  c10d::OpType type = c10d::OpType::UNKNOWN;
  bool asynchronous = true;
  std::chrono::milliseconds timeout{0};  // Unless positive, the group's.

  TensorRequest request;  // A barrier, unless it is set.
  std::vector<at::Tensor> inputs;
  // If set, it writes the finished operation's results to the caller's tensors.
  std::function<void(TensorOperation&)> deliver;
  std::vector<at::Tensor> outputs;  // The value of the call's future.
};

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_DISTRIBUTED_CALL_H_
