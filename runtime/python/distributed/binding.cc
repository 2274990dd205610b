#include "runtime/python/distributed/binding.h"

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "runtime/hosted_coordinator.h"
#include "runtime/launch_contract.h"
#include "runtime/python/blocking.h"
#include "runtime/python/distributed/backend.h"
#include "runtime/python/distributed/group.h"
#include "runtime/thread_census.h"
#include "runtime/torch/error.h"
#include "runtime/variables.h"

namespace halay::python {
namespace {

namespace py = pybind11;

void AnswerSignals() {
  if (ThreadId() != getpid()) return;
  const py::gil_scoped_acquire lock;
  RaiseSignals();
}

// An empty token stands for that of the environment.
SessionOptions OptionsWith(std::string token) {
  absl::StatusOr<SessionOptions> read = SessionOptions::FromEnvironment();
  // Another launcher's variables are for PyTorch to judge.
  if (!read.ok() && !IsSet(kSizeVariable)) {
    read = SessionOptions{.credentials = ValueOrThrow(
                              coordinator::Credentials::FromEnvironment())};
  }
  SessionOptions options = ValueOrThrow(std::move(read));
  if (!token.empty()) options.credentials.token = std::move(token);
  return options;
}

std::shared_ptr<HostedCoordinator> Host(int size, std::string host,
                                        std::string token,
                                        std::string preface) {
  const SessionOptions options = OptionsWith(std::move(token));
  return {ValueOrThrow(HostedCoordinator::Start(size, {.host = std::move(host)},
                                                options.credentials,
                                                std::move(preface)))
              .release(),
          OwnerDeletes()};
}

// Without an address, the launcher's coordinator serves the group.
std::shared_ptr<Group> Join(int rank, int size,
                            std::optional<std::string> address,
                            std::string token, double seconds, bool traced,
                            std::string preface) {
  SessionOptions options = OptionsWith(std::move(token));
  if (address) {
    options = {.rank = rank,
               .size = size,
               .coordinator = *std::move(address),
               .ranks_per_host = options.ranks_per_host,
               .timeline = traced ? options.timeline : "",
               .credentials = options.credentials,
               .host = options.host};
  }
  options.start_timeout = absl::Seconds(seconds);
  options.interrupted = SignalRaised;
  return {new Group(Blocking([&] { return Communicator(options); }),
                    {.preface = std::move(preface),
                     .timeout = options.start_timeout,
                     .answer_signals = AnswerSignals}),
          OwnerDeletes()};
}

auto WaitersOf(const Group& group) {
  std::vector<std::tuple<pid_t, int64_t, std::string_view>> waiters;
  for (const auto& [thread, number, name] : group.waiters()) {
    waiters.emplace_back(thread, number, name);
  }
  return waiters;
}

}  // namespace

void BindProcessGroup(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> unlocked;
  py::class_<HostedCoordinator, std::shared_ptr<HostedCoordinator>>(
      module, "Coordinator")
      .def(py::init(&Host))
      .def("port", &HostedCoordinator::port);
  py::class_<Group, std::shared_ptr<Group>>(module, "Group")
      .def(py::init(&Join))
      .def("backend", &MakeBackend)
      .def("keep",
           [](Group& group, std::shared_ptr<HostedCoordinator> coordinator) {
             group.Keep(std::move(coordinator));
           })
      .def("calls", &Group::calls)
      .def("waiters", &WaitersOf)
      .def("ended", &Group::ended)
      .def("peer_failed", &Group::peer_failed)
      .def("shutdown", &Group::Shutdown, unlocked)
      .def("condemn", &Group::Condemn)
      .def("abort", &Group::Abort, unlocked);
  module.def(
      "other_threads_are_inert",
      [](const std::vector<pid_t>& waiters) {
        return OtherThreadsAreInert(waiters);
      },
      unlocked);
}

}  // namespace halay::python
