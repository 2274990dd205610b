// Test double of what NCCL does between devices. Thread-safe.

#ifndef HALAY_TESTS_RUNTIME_NCCL_FABRIC_DOUBLE_H_
#define HALAY_TESTS_RUNTIME_NCCL_FABRIC_DOUBLE_H_

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "runtime/nccl/call.h"

namespace halay::nccl {

// One member's end of a communicator.
struct Seat {
  std::string id;
  int place = 0;
  int members = 0;
};

class FabricDouble {
 public:
  // Notes a broken rule of CUDA or NCCL, unless `status` is OK, and returns it.
  absl::Status Report(absl::Status status);
  std::vector<std::string> violations() const;

  std::string MakeUniqueId();
  absl::Status Join(const Seat& seat, int device);
  // Whether all members have joined; or the seat's asynchronous error.
  absl::StatusOr<bool> State(const Seat& seat) const;
  void Fail(const Seat& seat, absl::Status error);
  // Ends the seat's work. Members that wait for it get an error.
  void Leave(const Seat& seat);

  // Refuses what NCCL lacks. Any two devices must issue the same calls that
  // concern them both in the same order, across all communicators.
  absl::Status Admit(const Seat& seat, std::span<const Call> group);

  // Blocks until the peers have done their part, or this seat has left.
  void Execute(const Seat& seat, std::span<const Call> group);

 private:
  using Bytes = std::vector<std::byte>;
  // From, to, and whether it only says that a receive has been posted.
  using Route = std::tuple<int, int, bool>;

  struct Member {
    int device = -1;
    bool left = false;
    absl::Status error;
  };
  struct Clique {
    std::vector<Member> members;
    std::map<Route, std::deque<Bytes>> mail;
  };

  struct Issued {
    const Clique* clique;
    std::string call;
  };

  void Post(const Seat& seat, const Call& call);
  std::optional<Bytes> Take(const Seat& seat, int from, bool receipt);
  bool Collect(const Seat& seat, const Call& call);

  mutable absl::Mutex mutex_;
  std::vector<std::string> violations_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Clique> cliques_ ABSL_GUARDED_BY(mutex_);
  // What the first device has issued and the second has yet to.
  std::map<std::pair<int, int>, std::deque<Issued>> ahead_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace halay::nccl

#endif  // HALAY_TESTS_RUNTIME_NCCL_FABRIC_DOUBLE_H_
