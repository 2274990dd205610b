#include "runtime/torch/unit_context.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/torch/collectives.h"

namespace halay {
namespace {

void CheckParameter(const ModelLayout::Parameter& parameter,
                    c10::Device device) {
  const at::Tensor& value = parameter.value;
  TORCH_CHECK(value.device() == device && value.scalar_type() == at::kFloat,
              parameter.name, " must be fp32 and on ", device);
  TORCH_CHECK(parameter.parts > 0 && value.numel() % parameter.parts == 0,
              parameter.name, " cannot have ", parameter.parts, " equal parts");
}

}  // namespace

void CheckOptions(const UnitOptimizerOptions& options) {
  TORCH_CHECK(!options.clip_locally || options.stage < 2,
              "clipping each rank's own gradient needs all of it at once, and "
              "so stage 0 or 1");
  TORCH_CHECK(!options.atomic_steps || options.stage == 0,
              "a step is atomic only at stage 0");
  TORCH_CHECK(!options.offload_optimizer || options.stage > 0,
              "offloading the optimizer needs stage 1, 2 or 3");
  TORCH_CHECK(!options.offload_parameters ||
                  (options.stage == 3 && options.offload_optimizer),
              "offloading the parameters needs stage 3, and the optimizer "
              "offloaded with them");
}

UnitContext::UnitContext(Session& job, ModelLayout model,
                         const UnitOptimizerOptions& settings)
    : session(job),
      layout(std::move(model)),
      options(settings),
      device(layout.device()),
      state_device(options.offload_optimizer ? c10::kCPU : device),
      plan(layout, options.stage, session.rank(), session.size()),
      pool(session),
      workspace(session, plan, device, options.trains) {
  CheckOptions(options);
  for (const ModelLayout::Parameter& parameter : layout.parameters) {
    CheckParameter(parameter, device);
  }
}

at::Tensor UnitContext::NewState(int64_t count) const {
  return at::empty({count}, at::device(state_device)
                                .dtype(at::kFloat)
                                .pinned_memory(state_device != device));
}

Handle UnitContext::Submit(CollectiveKind kind, std::string name,
                           const at::Tensor& tensor,
                           Compression compression) const {
  const bool on_gpu = !tensor.is_cpu();
  if (on_gpu && session.size() == 1) return {};  // Spares starting NCCL.
  // Every operation is waited for before its tensor is freed. If the runtime
  // kept the gradients until a GPU had caught up, the host, a step ahead, would
  // lease a second set.
  const at::Tensor borrowed =
      at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.options());
  return SubmitInPlace(session, kind, std::move(name), borrowed,
                       {.declared = on_gpu, .compression = compression});
}

void UnitContext::Broadcast(const std::string& name,
                            const at::Tensor& flat) const {
  if (session.size() == 1) return;
  if (!flat.is_cpu()) {
    Handle whole = Submit(CollectiveKind::kBroadcast, name, flat);
    WaitOn(flat.device(), whole);
    return;
  }
  // Through ordinary memory. A rank that read rank 0's shared buffer would keep
  // it mapped, and be charged for a share of it for the rest of the run.
  constexpr int64_t kPiece = 1 << 20;
  for (int64_t first = 0; first < flat.numel(); first += kPiece) {
    const at::Tensor home =
        Cut(flat, {first, std::min(kPiece, flat.numel() - first)});
    const at::Tensor copy = home.clone();
    Handle piece = Submit(CollectiveKind::kBroadcast,
                          absl::StrCat(name, " at ", first), copy);
    WaitOn(flat.device(), piece);
    home.copy_(copy);
  }
}

void UnitContext::Sum(std::string name, const at::Tensor& tensor) const {
  Handle sum = Submit(CollectiveKind::kAllreduce, std::move(name), tensor);
  WaitOn(tensor.device(), sum);
}

}  // namespace halay
