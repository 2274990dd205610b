#include "runtime/python/flight.h"

#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <utility>
#include <vector>

#include "runtime/torch/collectives.h"
#include "runtime/torch/error.h"
#include "runtime/torch/staging.h"

namespace halay::python {
namespace {

namespace py = pybind11;

const at::Tensor& TensorOf(py::handle object) {
  if (!THPVariable_Check(object.ptr())) {
    throw py::type_error("a collective takes torch.Tensor objects only");
  }
  return THPVariable_Unpack(object.ptr());
}

bool NeedsNoStaging(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && tensor.is_contiguous() && !tensor.is_neg();
}

}  // namespace

Flight::Name Flight::NameOf(const TensorRequest& request) {
  const Collective& settings = request.settings;
  return {settings.kind, settings.process_set, request.grouped, settings.name};
}

Flight::Flight(const Communicator& communicator, TensorRequest request,
               py::handle tensors, bool differentiable)
    : kind_(request.settings.kind),
      process_set_(request.settings.process_set),
      grouped_(request.grouped),
      name_(request.settings.name) {
  if (request.in_place) target_ = py::reinterpret_borrow<py::object>(tensors);
  if (request.in_place && !grouped_ && NeedsNoStaging(TensorOf(tensors))) {
    Collective collective =
        CollectiveOn(kind_, WireName(kind_, name_), TensorOf(tensors));
    CopySettings(request.settings, collective);
    // Letting go of it may take Python's lock, so the runtime must not.
    memory_ = std::move(collective.keep_alive);
    handle_ = communicator.session().Submit(std::move(collective));
    return;
  }

  std::vector<at::Tensor> inputs;
  const auto add = [&](py::handle object) {
    const at::Tensor& tensor = TensorOf(object);
    // Programs change tensors that autograd has saved, such as batch norm's
    // running statistics, and expect it not to notice.
    const bool unversioned =
        request.in_place && tensor.layout() == at::kStrided;
    inputs.push_back(unversioned ? tensor.variable_data() : tensor);
  };
  if (grouped_) {
    for (const py::handle object : tensors) add(object);
  } else {
    add(tensors);
  }
  const c10::AutoGradMode mode(differentiable);
  operation_ = std::make_unique<TensorOperation>(
      communicator, std::move(request), std::move(inputs));
  operation_->Submit();
}

bool Flight::Poll() const {
  return operation_ ? operation_->Poll() : handle_.Poll();
}

bool Flight::WaitFor(absl::Duration timeout) {
  return operation_ ? operation_->WaitFor(timeout) : handle_.WaitFor(timeout);
}

py::object Flight::TakeResult() {
  if (operation_ == nullptr) {
    ThrowIfError(handle_.Wait());
    return target_;
  }
  const std::vector<at::Tensor>& results = operation_->Wait();
  if (target_) return target_;
  if (grouped_) return py::cast(results);
  if (kind_ != CollectiveKind::kAllToAll) return py::cast(results.front());
  return py::make_tuple(
      results.front(),
      at::tensor(operation_->received_rows(), at::kLong).to(at::kInt));
}

}  // namespace halay::python
