#ifndef HALAY_RUNTIME_PYTHON_FLIGHTS_H_
#define HALAY_RUNTIME_PYTHON_FLIGHTS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/torch/communicator.h"
#include "runtime/torch/tensor_operation.h"

namespace halay::python {

// A collective that Python knows by a number.
struct Flight {
  Flight(const Communicator& communicator, TensorRequest request,
         std::vector<at::Tensor> tensors);

  const CollectiveKind kind;
  const int process_set;
  const bool grouped;
  const std::string name;
  // What an operation in place returns.
  const std::vector<at::Tensor> targets;
  TensorOperation operation;
  // While it is set, only the thread that set it may use `operation`.
  bool awaited = false;
};

// The collectives whose results have not been taken. Python's lock guards it.
class Flights {
 public:
  explicit Flights(int64_t first_handle) : next_handle_(first_handle) {}

  // Throws std::invalid_argument, and submits nothing, if the request is bad in
  // a way that no other rank need hear of, such as a name that is in flight.
  int64_t Start(const Communicator& communicator, TensorRequest request,
                std::vector<at::Tensor> tensors, bool differentiable);
  // Null for an unknown handle.
  Flight* Find(int64_t handle);
  // REQUIRES: the operation has been waited for.
  void Forget(int64_t handle);

 private:
  // It points into its flight.
  using Name = std::tuple<CollectiveKind, int, bool, std::string_view>;

  static Name NameOf(const Flight& flight);

  int64_t next_handle_;
  std::unordered_map<int64_t, Flight> flights_;
  absl::flat_hash_map<Name, Flight*> latest_;
};

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_FLIGHTS_H_
