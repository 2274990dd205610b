#ifndef HALAY_RUNTIME_PYTHON_FLIGHT_H_
#define HALAY_RUNTIME_PYTHON_FLIGHT_H_

#include <pybind11/pytypes.h>

#include <memory>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/time/time.h"
#include "runtime/collective.h"
#include "runtime/session.h"
#include "runtime/torch/communicator.h"
#include "runtime/torch/tensor_operation.h"

namespace halay::python {

// A collective on Python's objects. All but WaitFor need Python's lock.
class Flight {
 public:
  // What two operations in flight must not share.
  using Name = std::tuple<CollectiveKind, int, bool, std::string_view>;

  static Name NameOf(const TensorRequest& request);

  // Submits it. `tensors` is a list if the request is grouped.
  Flight(const Communicator& communicator, TensorRequest request,
         pybind11::handle tensors, bool differentiable);

  bool named() const { return !name_.empty(); }
  // It points into the flight.
  Name name() const { return {kind_, process_set_, grouped_, name_}; }

  bool Poll() const;
  bool WaitFor(absl::Duration timeout);
  // Once either has returned true.
  pybind11::object TakeResult();

  // While it is set, only the thread that set it may use the three above.
  bool awaited = false;

 private:
  const CollectiveKind kind_;
  const int process_set_;
  const bool grouped_;
  const std::string name_;
  // What an operation in place returns.
  pybind11::object target_;

  // Null for a tensor that the runtime can work on as it lies. Staging one
  // would cost more than a small transfer does.
  std::unique_ptr<TensorOperation> operation_;
  std::shared_ptr<void> memory_;
  Handle handle_;
};

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_FLIGHT_H_
