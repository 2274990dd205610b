// How each of torch.distributed's collectives is made of one of Halay's. These
// throw c10::ValueError for tensors that do not fit together.

#ifndef HALAY_RUNTIME_PYTHON_DISTRIBUTED_CALLS_H_
#define HALAY_RUNTIME_PYTHON_DISTRIBUTED_CALLS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <vector>

#include "runtime/python/distributed/call.h"

namespace halay::python {

using Tensors = std::vector<at::Tensor>;

// A list of "parts" has one tensor for each rank, and their sizes may differ.
class Calls {
 public:
  Calls(int rank, int size) : rank_(rank), size_(size) {}

  Call Allreduce(const Tensors& tensors, const c10d::ReduceOp& op) const;
  Call Reduce(const at::Tensor& tensor, const c10d::ReduceOp& op,
              int64_t root) const;
  Call Broadcast(const at::Tensor& tensor, int64_t root) const;

  // `parts[i]` gets each rank's `inputs[i]`.
  Call AllGather(const std::vector<Tensors>& parts,
                 const Tensors& inputs) const;
  Call AllGatherInto(const Tensors& outputs, const Tensors& inputs) const;

  Call ReduceScatter(const at::Tensor& output, const Tensors& parts,
                     const c10d::ReduceOp& op) const;
  Call ReduceScatterFrom(const Tensors& outputs, const Tensors& inputs,
                         const c10d::ReduceOp& op) const;

  // Only the root's parts count.
  Call Gather(const Tensors& parts, const at::Tensor& input,
              int64_t root) const;
  Call Scatter(const at::Tensor& output, const Tensors& parts,
               int64_t root) const;
  Call AllToAll(const Tensors& output_parts, const Tensors& input_parts) const;
  // Splits count rows. Without them, each rank has as many.
  Call AllToAllSingle(const at::Tensor& output, const at::Tensor& input,
                      const std::vector<int64_t>& output_splits,
                      const std::vector<int64_t>& input_splits) const;

 private:
  void CheckRoot(int64_t root) const;
  void CheckParts(const Tensors& parts, const at::Tensor& like) const;
  void CheckWholes(const Tensors& wholes, const Tensors& shares) const;
  Tensors Split(const at::Tensor& tensor,
                const std::vector<int64_t>& splits) const;
  // Leaves the inputs alone, and hands their flat reductions to `take`.
  Call Reduction(const Tensors& inputs, const c10d::ReduceOp& op,
                 std::function<void(const Tensors&)> take) const;

  int rank_;
  int size_;
};

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_DISTRIBUTED_CALLS_H_
