#ifndef HALAY_RUNTIME_TORCH_UNIT_UPDATE_H_
#define HALAY_RUNTIME_TORCH_UNIT_UPDATE_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "runtime/torch/adamw.h"
#include "runtime/torch/lamb.h"
#include "runtime/torch/unit_context.h"
#include "runtime/torch/unit_gradients.h"
#include "runtime/torch/unit_values.h"

namespace halay {

// A UnitOptimizer's moments, and AdamW or LAMB on the elements that this rank
// updates.
class UnitUpdate {
 public:
  // The references must outlive it. `replica` may be null.
  UnitUpdate(UnitContext& context, UnitValues& values, UnitGradients& gradients,
             const Replica* replica);

  // Gives all ranks rank 0's moments, where those are not split.
  void BroadcastMoments();

  // Of the summed gradient in this rank's own slices. Waits for the exchange.
  at::Tensor OwnSumOfSquares();

  // Changes the values, and publishes them.
  void Apply(AdamWStep step);

  std::vector<StatePiece> StateIn(Slice UnitPlan::Bucket::* part) const;

  const at::Tensor& moments(int bucket) const { return moments_[bucket]; }

  void AddMemory(OptimizerMemory& memory) const;

 private:
  // `slice` counts from the start of the bucket.
  at::Tensor Piece(int bucket, const at::Tensor& updated, Slice slice) const;
  std::vector<std::vector<int>> Groups() const;
  void ApplyAdamW(const AdamWStep& step);
  void ApplyLamb(const AdamWStep& step);
  void AddLambPieces(int index, std::vector<LambPiece>& pieces) const;

  UnitContext& context_;
  const UnitPlan& plan_;
  UnitValues& values_;
  UnitGradients& gradients_;
  std::vector<at::Tensor> moments_;  // By bucket: [2, updated.count]
  std::vector<int> first_ratios_;    // By parameter: that of its first part.
  std::unique_ptr<Lamb> lamb_;       // Null under AdamW.
};

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_UNIT_UPDATE_H_
