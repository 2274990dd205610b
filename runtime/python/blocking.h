// Waiting without Python's lock, and in a way that Ctrl-C ends.

#ifndef HALAY_RUNTIME_PYTHON_BLOCKING_H_
#define HALAY_RUNTIME_PYTHON_BLOCKING_H_

#include <pybind11/pybind11.h>
#include <sys/types.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "runtime/thread_census.h"
#include "runtime/torch/error.h"

namespace halay::python {

// For SessionOptions::interrupted. Runs the handlers of signals that have come.
// An exception of theirs stays pending, for Blocking to raise.
inline bool SignalRaised() {
  // Python runs them on its main thread alone.
  if (ThreadId() != getpid()) return false;
  const pybind11::gil_scoped_acquire lock;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
}

// REQUIRES: Python's lock is held.
inline void RaiseSignals() {
  if (PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0) {
    throw pybind11::error_already_set();
  }
}

template <typename Call>
std::invoke_result_t<Call> Blocking(Call call) {
  if constexpr (std::is_void_v<std::invoke_result_t<Call>>) {
    Blocking([&] {
      call();
      return true;
    });
  } else {
    try {
      auto result = [&] {
        const pybind11::gil_scoped_release unlocked;
        return call();
      }();
      if (PyErr_Occurred() != nullptr) throw pybind11::error_already_set();
      return result;
    } catch (const CollectiveError&) {
      // Ctrl-C reaches all ranks, and a peer may have answered it first.
      RaiseSignals();
      throw;
    }
  }
}

// A forked child has none of the session's threads, so it leaks its copy.
class OwnerDeletes {
 public:
  template <typename T>
  void operator()(T* object) const {
    if (getpid() != owner_) return;
    // The session's thread may need the lock to release a tensor's memory.
    std::optional<pybind11::gil_scoped_release> unlocked;
    if (PyGILState_Check() != 0) unlocked.emplace();
    delete object;
  }

 private:
  pid_t owner_ = getpid();
};

template <typename T>
using Owned = std::unique_ptr<T, OwnerDeletes>;

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_BLOCKING_H_
