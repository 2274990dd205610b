#include "runtime/python/flights.h"

#include <c10/core/GradMode.h>

#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/torch/error.h"

namespace halay::python {
namespace {

// Programs change tensors that autograd has saved, such as batch norm's running
// statistics, and expect it not to notice.
std::vector<at::Tensor> Unversioned(std::vector<at::Tensor> tensors) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.defined() && tensor.layout() == at::kStrided) {
      tensor = tensor.variable_data();
    }
  }
  return tensors;
}

}  // namespace

Flight::Flight(const Communicator& communicator, TensorRequest request,
               std::vector<at::Tensor> tensors)
    : kind(request.settings.kind),
      process_set(request.settings.process_set),
      grouped(request.grouped),
      name(request.settings.name),
      targets(request.in_place ? tensors : std::vector<at::Tensor>()),
      operation(communicator, std::move(request),
                targets.empty() ? std::move(tensors)
                                : Unversioned(std::move(tensors))) {}

Flights::Name Flights::NameOf(const Flight& flight) {
  return {flight.kind, flight.process_set, flight.grouped, flight.name};
}

int64_t Flights::Start(const Communicator& communicator, TensorRequest request,
                       std::vector<at::Tensor> tensors, bool differentiable) {
  const Collective& settings = request.settings;
  const auto earlier = latest_.find(Name(settings.kind, settings.process_set,
                                         request.grouped, settings.name));
  if (earlier != latest_.end()) {
    Flight& flight = *earlier->second;
    if (flight.awaited || !flight.operation.Poll()) {
      throw std::invalid_argument(absl::StrCat(
          "duplicate name \"", settings.name,
          "\": an operation of that name is still in flight; synchronize it "
          "first, or choose another name"));
    }
    latest_.erase(earlier);
  }

  const int64_t handle = next_handle_++;
  const c10::AutoGradMode mode(differentiable);
  try {
    Flight& flight = flights_
                         .try_emplace(handle, communicator, std::move(request),
                                      std::move(tensors))
                         .first->second;
    flight.operation.Submit();
    if (!flight.name.empty()) latest_.emplace(NameOf(flight), &flight);
  } catch (const CollectiveError& error) {
    throw std::invalid_argument(error.what());
  }
  return handle;
}

Flight* Flights::Find(int64_t handle) {
  const auto found = flights_.find(handle);
  return found == flights_.end() ? nullptr : &found->second;
}

void Flights::Forget(int64_t handle) {
  // Out of the table first: a tensor's end can run Python code that uses it.
  const auto node = flights_.extract(handle);
  const auto named = latest_.find(NameOf(node.mapped()));
  if (named != latest_.end() && named->second == &node.mapped()) {
    latest_.erase(named);
  }
}

}  // namespace halay::python
