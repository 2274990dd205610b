// The module _halay, which _halay.pyi describes. Only the package halay uses
// it.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/utils/pybind.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "runtime/launch_contract.h"
#include "runtime/python/blocking.h"
#include "runtime/python/distributed/binding.h"
#include "runtime/python/flights.h"
#include "runtime/torch/agreement.h"
#include "runtime/torch/communicator.h"
#include "runtime/torch/current_stream.h"
#include "runtime/torch/error.h"
#include "runtime/torch/gradient_exchange.h"

namespace halay::python {
namespace {

namespace py = pybind11;
using Tensors = std::vector<at::Tensor>;

struct Job {
  Job(Communicator joined, int64_t first_handle)
      : communicator(std::move(joined)), flights(first_handle) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() {
    session().Abort();
    const py::gil_scoped_acquire lock;
    flights.Clear();
  }

  Session& session() const { return communicator.session(); }

  const Communicator communicator;
  Flights flights;
};

Owned<Job> StartJob(int64_t first_handle) {
  absl::StatusOr<SessionOptions> options = SessionOptions::FromEnvironment();
  if (!options.ok()) {
    throw py::value_error(std::string(options.status().message()));
  }
  options->timeline_on_demand = true;
  options->interrupted = SignalRaised;
  return Owned<Job>(
      new Job(Blocking([&] { return Communicator(*options); }), first_handle));
}

int64_t Start(Job& job, int kind, py::handle tensors, std::string name,
              int process_set, bool in_place, int op, double prescale,
              double postscale, int compression, int root,
              std::vector<int64_t> splits, bool differentiable) {
  return job.flights.Start(
      job.communicator,
      {.settings = {.kind = static_cast<CollectiveKind>(kind),
                    .name = std::move(name),
                    .reduce = static_cast<ReduceOp>(op),
                    .prescale = prescale,
                    .postscale = postscale,
                    .root = root,
                    .process_set = process_set,
                    .compression = static_cast<Compression>(compression),
                    .send_rows = std::move(splits)},
       .in_place = in_place,
       .grouped = PyList_Check(tensors.ptr()) != 0},
      tensors, differentiable);
}

void BindJob(py::module_& module) {
  py::class_<Job, Owned<Job>>(module, "Job")
      .def(py::init(&StartJob))
      .def("rank", [](Job& job) { return job.session().rank(); })
      .def("size", [](Job& job) { return job.session().size(); })
      .def("local_rank", [](Job& job) { return job.session().local_rank(); })
      .def("local_size", [](Job& job) { return job.session().local_size(); })
      .def("elastic", [](Job& job) { return job.session().elastic(); })
      .def("below_minimum",
           [](Job& job) { return job.session().below_minimum(); })
      .def("regroup_wanted",
           [](Job& job) { return job.session().regroup_wanted(); })
      .def("report",
           [](Job& job, int64_t step) { job.session().Report({.step = step}); })
      .def("start", &Start)
      .def("poll",
           [](Job& job, int64_t handle) { return job.flights.Poll(handle); })
      .def("wait",
           [](Job& job, int64_t handle) { return job.flights.Wait(handle); })
      .def("barrier",
           [](Job& job, int process_set) {
             Blocking([&] {
               job.communicator.Barrier({.process_set = process_set});
             });
           })
      .def("agree",
           [](Job& job, const std::string& name, int process_set,
              const std::vector<std::string>& statements) {
             Blocking([&] {
               RequireAgreement(job.communicator,
                                {.name = name, .process_set = process_set},
                                statements);
             });
           })
      .def("join",
           [](Job& job) {
             return Blocking([&] { return job.communicator.Join(); });
           })
      .def("add_process_set",
           [](Job& job, const std::vector<int>& ranks) {
             return Blocking(
                 [&] { return job.communicator.AddProcessSet(ranks); });
           })
      .def("remove_process_set",
           [](Job& job, int process_set) {
             Blocking([&] { job.communicator.RemoveProcessSet(process_set); });
           })
      .def("start_timeline",
           [](Job& job, const std::string& file) {
             ThrowIfError(job.session().StartTimeline(file));
           })
      .def("stop_timeline",
           [](Job& job) { ThrowIfError(job.session().StopTimeline()); })
      .def("regroup",
           [](Job& job, int64_t first_handle) {
             return Owned<Job>(
                 new Job(Blocking([&] { return job.communicator.Regroup(); }),
                         first_handle));
           })
      .def("shutdown",
           [](Job& job) { Blocking([&] { job.communicator.Shutdown(); }); })
      .def("abort", [](Job& job) { Blocking([&] { job.session().Abort(); }); });
}

// Autograd's engine turns it into that class.
struct AssertionError : torch::PyTorchError {
  using PyTorchError::PyTorchError;
  PyObject* python_type() override { return PyExc_AssertionError; }
};

Owned<GradientExchange> StartExchange(Job& job, const std::string& name,
                                      const Tensors& parameters,
                                      int process_set, int op, int passes,
                                      int compression, double predivide,
                                      bool sparse_as_dense) {
  const DistributedOptimizerOptions options = {
      .process_set = process_set,
      .op = static_cast<ReduceOp>(op),
      .backward_passes_per_step = passes,
      .compression = static_cast<Compression>(compression),
      .gradient_predivide_factor = predivide,
      .sparse_as_dense = sparse_as_dense};
  return Owned<GradientExchange>(new GradientExchange(
      job.communicator, name, options, parameters, [](int index) {
        throw AssertionError(absl::StrCat(
            "parameter ", index,
            " got more gradients than backward_passes_per_step allows between "
            "two calls of step() or synchronize(); raise "
            "backward_passes_per_step to accumulate them"));
      }));
}

void BindExchange(py::module_& module) {
  // A hook may hold the exchange's lock while it waits for Python's.
  const py::call_guard<py::gil_scoped_release> unlocked;
  py::class_<GradientExchange, Owned<GradientExchange>>(module, "Exchange")
      .def(py::init(&StartExchange))
      .def("underway", &GradientExchange::underway, unlocked)
      .def("edits_gradients", &GradientExchange::edits_gradients, unlocked)
      .def("set_passes", &GradientExchange::SetPassesPerStep, unlocked)
      .def("finish", [](GradientExchange& exchange, const Tensors& parameters,
                        uint32_t fingerprint) {
        Blocking([&] {
          exchange.Finish(parameters, /*discarding=*/false, fingerprint);
        });
      });
}

// The backward pass of a differentiable collective, outside the graph. Called
// from Python, its errors keep their class.
struct Adjoint {
  std::shared_ptr<torch::autograd::Node> node;
};

void BindAdjoint(py::module_& module) {
  py::class_<Adjoint, Owned<Adjoint>>(module, "Adjoint")
      .def(py::init([](const at::Tensor& result) {
        if (result.grad_fn() == nullptr) {
          throw py::value_error("the tensor has no history");
        }
        result.grad_fn()->set_next_edges({});  // They hold the inputs.
        return Owned<Adjoint>(new Adjoint{result.grad_fn()});
      }))
      .def("__call__", [](Adjoint& adjoint, Tensors gradients) {
        return Blocking([&] { return (*adjoint.node)(std::move(gradients)); });
      });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11's signature.
void Translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const CollectiveError& error) {
    const py::object type = py::module_::import("halay.common.exceptions")
                                .attr("HorovodInternalError");
    const py::object raised =
        type(py::bytes(error.what()).attr("decode")("utf-8", "replace"));
    raised.attr("code") = absl::StatusCodeToString(error.code());
    py::set_error(type, raised);
  } catch (const c10::Error&) {
    torch::translate_exception_to_python(thrown);
  }
}

// Python has no other way to change its exit code and still finalize.
void BlamePeerAtExit() {
  Py_AtExit([] {
    std::fflush(nullptr);
    _exit(kExitPeerFailed);
  });
}

}  // namespace
}  // namespace halay::python

PYBIND11_MODULE(_halay, module) {
  pybind11::register_local_exception_translator(halay::python::Translate);
  module.attr("version") = HALAY_VERSION;
  module.attr("cuda_built") = halay::IsCudaBuild();
  module.def("blame_peer_at_exit", &halay::python::BlamePeerAtExit);
  halay::python::BindJob(module);
  halay::python::BindExchange(module);
  halay::python::BindAdjoint(module);
  halay::python::BindProcessGroup(module);
}
