// From tensors of any layout to collectives on plain buffers, and back.

#ifndef HALAY_RUNTIME_TORCH_STAGING_H_
#define HALAY_RUNTIME_TORCH_STAGING_H_

#include <ATen/core/Tensor.h>
#include <c10/core/Storage.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/collective.h"
#include "runtime/torch/membership.h"

namespace halay {

// One dense tensor's collective, with the memory that its result arrives in.
class StagedTensor {
 public:
  // Takes all but the type, shape and buffers from `settings`. With
  // `may_overwrite`, the result may arrive in the tensor's own memory.
  StagedTensor(Membership& membership, const Collective& settings,
               std::string name, const at::Tensor& tensor, bool may_overwrite);

  // Once, to submit it.
  Collective TakeCollective();

  c10::Device device() const { return options_.device(); }

  // These two, once the current stream has waited for the collective.
  at::Tensor Result() const;
  // For the uneven kinds, the rows that came from each member.
  const std::vector<int64_t>& received_rows() const { return memory_->rows; }

 private:
  // The runtime's thread may be the last to let go of this. So it holds no
  // tensor, whose end can run a user's code or take Python's lock.
  struct Memory {
    c10::Storage input;
    c10::Storage output;
    std::vector<int64_t> rows;
  };

  void AllocateOutputLater(Membership& membership);

  Collective collective_;
  at::TensorOptions options_;
  std::vector<int64_t> shape_;
  std::shared_ptr<Memory> memory_;
  at::Tensor output_;  // Undefined for the uneven kinds.
};

// All but the name, type, shape, place and buffers, which it must have by now.
void CopySettings(const Collective& settings, Collective& collective);

// A tensor on part of `storage`. Autograd does not take it for a view, so that
// it can be detached in place, as zero_grad does.
at::Tensor TensorOn(const c10::Storage& storage, at::TensorOptions options,
                    int64_t offset, at::IntArrayRef sizes,
                    at::IntArrayRef strides);

// Makes `result` the value of `tensor`, unless it lies there already.
void WriteBack(const at::Tensor& result, const at::Tensor& tensor,
               const std::string& name);

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_STAGING_H_
