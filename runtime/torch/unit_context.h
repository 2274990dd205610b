// What the parts of a UnitOptimizer share.

#ifndef HALAY_RUNTIME_TORCH_UNIT_CONTEXT_H_
#define HALAY_RUNTIME_TORCH_UNIT_CONTEXT_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>

#include "runtime/session.h"
#include "runtime/torch/buffer_pool.h"
#include "runtime/torch/row_exchange.h"
#include "runtime/torch/unit_optimizer.h"
#include "runtime/torch/unit_plan.h"
#include "runtime/torch/workspace.h"

namespace halay {

inline at::Tensor Cut(const at::Tensor& flat, Slice slice) {
  return flat.narrow(-1, slice.offset, slice.count);
}

inline int64_t BytesOf(const at::Tensor& tensor) {
  return static_cast<int64_t>(tensor.nbytes());
}

struct UnitContext {
  UnitContext(Session& job, ModelLayout model,
              const UnitOptimizerOptions& settings);

  const at::Tensor& ValueOf(int parameter) const {
    return layout.parameters[parameter].value;
  }

  bool TravelsByRows(int bucket) const {
    return rows != nullptr && rows->bucket() == bucket;
  }

  // Flat and undefined, where the optimizer runs.
  at::Tensor NewState(int64_t count) const;

  // In place. The caller keeps the tensor until it has waited.
  Handle Submit(CollectiveKind kind, std::string name, const at::Tensor& tensor,
                Compression compression = Compression::kNone) const;
  void Sum(std::string name, const at::Tensor& tensor) const;
  // Gives a flat tensor rank 0's values, and waits. Not for every step.
  void Broadcast(const std::string& name, const at::Tensor& flat) const;

  Session& session;
  const ModelLayout layout;
  const UnitOptimizerOptions options;
  const c10::Device device;        // Where the model runs.
  const c10::Device state_device;  // Where the optimizer does.
  const UnitPlan plan;
  BufferPool pool;
  Workspace workspace;
  // Unless null, the only rows of a table that are up to date, and that get a
  // gradient. It changes just before an update.
  std::unique_ptr<RowExchange> rows;
};

// Throws c10::Error for options that contradict each other.
void CheckOptions(const UnitOptimizerOptions& options);

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_UNIT_CONTEXT_H_
