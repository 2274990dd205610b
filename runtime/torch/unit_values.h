// Where a UnitOptimizer keeps the parameters' values.

#ifndef HALAY_RUNTIME_TORCH_UNIT_VALUES_H_
#define HALAY_RUNTIME_TORCH_UNIT_VALUES_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "runtime/torch/unit_context.h"

namespace halay {

// Makes the parameters views into its buckets. All ranks make the same calls.
class UnitValues {
 public:
  virtual ~UnitValues() = default;

  // Has `write` set each parameter, and gives all ranks those of rank 0.
  virtual void Fill(absl::FunctionRef<void(int parameter)> write) = 0;
  // The same for the values that the parameters came with, if nothing has been
  // filled yet.
  virtual void Start() = 0;

  // Waits until the buckets of `now` are whole and up to date, and sends for
  // those of `next`.
  virtual void Need(std::span<const int> now, std::span<const int> next) = 0;
  // The other buckets need not be whole any longer.
  virtual void KeepOnly(std::span<const int> buckets) = 0;
  // Waits until no peer reads this rank's values, and needs no bucket.
  virtual void Settle() = 0;

  // The elements that this rank updates, where the optimizer runs.
  virtual const at::Tensor& Updated(int bucket) const = 0;
  // After they have changed.
  virtual void Publish(int bucket) = 0;

  virtual void AddMemory(OptimizerMemory& memory) const = 0;
};

// `context` must outlive them.
std::unique_ptr<UnitValues> MakeReplicatedValues(UnitContext& context,
                                                 const Replica* replica);
std::unique_ptr<UnitValues> MakeSplitValues(UnitContext& context);

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_UNIT_VALUES_H_
