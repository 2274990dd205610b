// The lives of a rank's NCCL communicators, one for each process set.

#ifndef HALAY_RUNTIME_NCCL_COMMUNICATORS_H_
#define HALAY_RUNTIME_NCCL_COMMUNICATORS_H_

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/device_backend.h"
#include "runtime/nccl/call.h"
#include "runtime/nccl/gpu.h"
#include "runtime/nccl/nccl_backend.h"

namespace halay::nccl {

// But for Receive and Forget, calls need the GPU to be current. The owner ends
// with Close or Abort.
class Communicators {
 public:
  Communicators(std::shared_ptr<Gpu> gpu, DeviceSetting setting,
                const BackendOptions& options)
      : gpu_(std::move(gpu)), setting_(std::move(setting)), options_(options) {}

  // Takes a unique id, which may come before this rank needs it.
  absl::Status Receive(int rank, std::string_view message);

  // Whether the set's communicator is there and has finished its last call.
  // Asking is what sets it up, so all members ask at the same bucket.
  absl::StatusOr<bool> Ready(int process_set, const std::vector<int>& ranks);
  absl::Status Issue(int process_set, Stream stream,
                     std::span<const Call> group);

  // The error, if any, of a communicator that has been set up.
  absl::Status Check(int process_set);

  // Retires a set's communicator, for Collect to free.
  void Forget(int process_set);
  bool has_retired() const { return !retired_.empty(); }
  // Takes the retired ones a step further. Freeing waits for the device, so
  // this is for when no collective is in flight.
  void Collect();

  // Finalizes all, and aborts those that take too long. These two can hang, so
  // they are for ReleaseWithin.
  void Close();
  void Abort();

 private:
  struct Communicator {
    std::string unique_id;
    std::optional<CommHandle> handle;
    std::optional<absl::Time> deadline;  // From the first use.
    bool connected = false;
  };
  struct Retired {
    CommHandle handle;
    std::optional<absl::Time> finalized;
  };

  absl::Status Connect(int process_set, const std::vector<int>& ranks,
                       Communicator& communicator);
  // Returns whether it is gone.
  bool Free(Retired& retired);

  std::shared_ptr<Gpu> gpu_;
  DeviceSetting setting_;
  BackendOptions options_;
  std::map<int, Communicator> by_set_;
  std::vector<Retired> retired_;
};

}  // namespace halay::nccl

#endif  // HALAY_RUNTIME_NCCL_COMMUNICATORS_H_
