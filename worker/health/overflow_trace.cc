#include "worker/health/overflow_trace.h"

#include <ATen/ops/aminmax.h>

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/torch/error.h"
#include "worker/health/findings.h"
#include "worker/health/host_name.h"

namespace halay::worker {
namespace {

// Without a mask of the tensor's size.
bool IsFinite(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return true;
  const auto [least, most] = at::aminmax(tensor);
  return least.isfinite().item<bool>() && most.isfinite().item<bool>();
}

// Notes the first weights or gradient that are not finite.
class Inspector final : public models::UnitObserver {
 public:
  Inspector(const models::Model& model, models::UnitObserver& next)
      : model_(model), next_(next) {}

  void EnterForward(int unit) override {
    next_.EnterForward(unit);
    for (const models::Parameter* each : model_.units()[unit]->parameters()) {
      Inspect("the weights of ", *each, each->value);
    }
  }
  void LeaveForward(int unit) override { next_.LeaveForward(unit); }
  void EnterBackward(int unit) override { next_.EnterBackward(unit); }
  void GradientReady(int parameter) override {
    const models::Parameter& ready = model_.parameters()[parameter];
    Inspect("the gradient of ", ready,
            ready.value.grad());  // Before it leaves.
    next_.GradientReady(parameter);
  }
  void LeaveBackward(int unit) override { next_.LeaveBackward(unit); }

  const std::string& finding() const { return finding_; }

 private:
  void Inspect(const char* what, const models::Parameter& parameter,
               const at::Tensor& tensor) {
    if (finding_.empty() && !IsFinite(tensor))
      finding_ = what + parameter.names.front();
  }

  const models::Model& model_;
  models::UnitObserver& next_;
  std::string finding_;
};

}  // namespace

std::string TraceOverflow(
    const Job& job, const models::Model& model, models::UnitObserver& trainer,
    const at::Tensor& own_shares,
    absl::FunctionRef<void(models::UnitObserver&)> run_passes) {
  std::vector<std::string> origins;
  try {
    Inspector inspector(model, trainer);
    run_passes(inspector);
    std::string own = inspector.finding();
    if (own.empty() && !IsFinite(own_shares)) own = "its loss";
    if (!own.empty())
      own = absl::StrCat("rank ", job.rank(), " on ", HostName(), ", in ", own);
    origins = GatherFindings(job, own);
  } catch (const CollectiveError&) {
    return "";  // The overflow is still the cause to report.
  }
  std::erase(origins, "");
  if (origins.empty()) {
    return ". Each rank's own was finite when the step was run again";
  }
  return ". It began on " + ListBriefly(origins, "; ");
}

}  // namespace halay::worker
