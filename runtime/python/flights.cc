#include "runtime/python/flights.h"

#include <pybind11/pybind11.h>

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "runtime/python/blocking.h"
#include "runtime/torch/error.h"

namespace halay::python {

namespace py = pybind11;

// NOLINTNEXTLINE(performance-unnecessary-value-param): try_emplace moves it.
int64_t Flights::Start(const Communicator& communicator, TensorRequest request,
                       py::handle tensors, bool differentiable) {
  const auto earlier = latest_.find(Flight::NameOf(request));
  if (earlier != latest_.end()) {
    // Of two calls in a row, the first may finish in between on one rank and
    // not on another. All must refuse the second, or it would find no partner.
    constexpr absl::Duration kInARow = absl::Milliseconds(10);
    if ((earlier->second == just_started_ &&
         absl::Now() - start_time_ < kInARow) ||
        earlier->second->awaited || !earlier->second->Poll()) {
      throw py::value_error(absl::StrCat(
          "duplicate name \"", request.settings.name,
          "\": an operation of that name is still in flight; synchronize it "
          "first, or choose another name"));
    }
    latest_.erase(earlier);
  }

  const int64_t handle = next_handle_++;
  try {
    Flight& flight = flights_
                         .try_emplace(handle, communicator, std::move(request),
                                      tensors, differentiable)
                         .first->second;
    if (flight.named()) latest_.emplace(flight.name(), &flight);
    just_started_ = &flight;
    start_time_ = absl::Now();
  } catch (const CollectiveError& error) {
    throw py::value_error(error.what());
  }
  return handle;
}

bool Flights::Poll(int64_t handle) {
  just_started_ = nullptr;
  const auto found = flights_.find(handle);
  if (found == flights_.end()) {
    throw py::value_error(absl::StrCat(
        "handle ", handle, " is unknown, or has been synchronized already"));
  }
  return !found->second.awaited && found->second.Poll();
}

py::object Flights::Wait(int64_t handle) {
  constexpr absl::Duration kSignalInterval = absl::Milliseconds(100);
  just_started_ = nullptr;
  const auto found = flights_.find(handle);
  if (found == flights_.end() || found->second.awaited) return py::none();
  Flight& flight = found->second;
  flight.awaited = true;
  if (!flight.Poll()) {
    absl::Cleanup interrupted = [&] { flight.awaited = false; };
    while (!Blocking([&] { return flight.WaitFor(kSignalInterval); })) {
      RaiseSignals();
    }
    std::move(interrupted).Cancel();
  }
  const absl::Cleanup forget = [&] { Forget(handle); };
  try {
    return flight.TakeResult();
  } catch (const CollectiveError&) {
    RaiseSignals();
    throw;
  }
}

void Flights::Clear() {
  latest_.clear();
  std::exchange(flights_, {});
}

void Flights::Forget(int64_t handle) {
  // Out of the table first: a tensor's end can run Python code that uses it.
  const auto node = flights_.extract(handle);
  const auto named = latest_.find(node.mapped().name());
  if (named != latest_.end() && named->second == &node.mapped()) {
    latest_.erase(named);
  }
}

}  // namespace halay::python
