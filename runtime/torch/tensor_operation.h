#ifndef HALAY_RUNTIME_TORCH_TENSOR_OPERATION_H_
#define HALAY_RUNTIME_TORCH_TENSOR_OPERATION_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "runtime/collective.h"
#include "runtime/session.h"
#include "runtime/torch/communicator.h"
#include "runtime/torch/membership.h"
#include "runtime/torch/staging.h"

namespace halay {

struct TensorRequest {
  // Without type, shape and buffers, and with the user's own name.
  Collective settings;
  bool sparse_as_dense = false;
  bool in_place = false;
  bool grouped = false;
};

// The name that the runtime knows an operation by. Empty for an unnamed one.
std::string WireName(CollectiveKind kind, const std::string& name);

// One call of a Communicator, from its tensors to its results.
class TensorOperation {
 public:
  // Checks and stages all tensors, and submits nothing.
  TensorOperation(Communicator communicator, TensorRequest request,
                  std::vector<at::Tensor> tensors);
  TensorOperation(const TensorOperation&) = delete;
  TensorOperation& operator=(const TensorOperation&) = delete;
  ~TensorOperation();

  void Submit();
  bool Poll() const;
  // After Submit. The timeout is for each of its parts.
  bool WaitFor(absl::Duration timeout);
  // One result for each tensor. Submits first, if that has not been done.
  const std::vector<at::Tensor>& Wait();
  // After Wait, for an all-to-all.
  const std::vector<int64_t>& received_rows() const;

 private:
  // A sparse tensor that travels as it is has three parts; any other has one.
  struct Item {
    at::Tensor tensor;
    size_t first_part = 0;
    bool travels_sparse = false;
  };

  struct Flight {
    c10::Device device;
    Handle handle;
  };

  void Stage(at::Tensor tensor, const std::string& name, bool may_overwrite);
  void StageSparse(const at::Tensor& tensor, const std::string& name);
  void WaitForParts();
  at::Tensor SparseResult(const Item& item) const;
  void Finish();

  Communicator communicator_;
  TensorRequest request_;
  bool differentiable_ = false;
  std::vector<Item> items_;
  std::vector<StagedTensor> parts_;
  std::vector<Flight> flights_;
  bool submitted_ = false;
  bool finished_ = false;
  std::vector<at::Tensor> results_;
  std::exception_ptr error_;
  UnwindingProbe probe_;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_TENSOR_OPERATION_H_
