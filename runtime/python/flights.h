#ifndef HALAY_RUNTIME_PYTHON_FLIGHTS_H_
#define HALAY_RUNTIME_PYTHON_FLIGHTS_H_

#include <pybind11/pytypes.h>

#include <cstdint>
#include <unordered_map>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "runtime/python/flight.h"
#include "runtime/torch/communicator.h"
#include "runtime/torch/tensor_operation.h"

namespace halay::python {

// The collectives whose results have not been taken, by the numbers that Python
// knows them by. Python's lock guards it.
class Flights {
 public:
  explicit Flights(int64_t first_handle) : next_handle_(first_handle) {}

  // Raises ValueError, and submits nothing, if the request is bad in a way that
  // no other rank need hear of, such as a name that is in flight.
  int64_t Start(const Communicator& communicator, TensorRequest request,
                pybind11::handle tensors, bool differentiable);
  bool Poll(int64_t handle);
  // None for an unknown handle. A signal's exception leaves the operation in
  // flight, and the handle good.
  pybind11::object Wait(int64_t handle);
  // REQUIRES: the session has ended, so that no flight waits.
  void Clear();

 private:
  void Forget(int64_t handle);

  int64_t next_handle_;
  // The last to start, until the program polls or waits for anything.
  const Flight* just_started_ = nullptr;
  absl::Time start_time_;
  std::unordered_map<int64_t, Flight> flights_;
  absl::flat_hash_map<Flight::Name, Flight*> latest_;
};

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_FLIGHTS_H_
