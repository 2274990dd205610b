// Collectives on LibTorch tensors.

#ifndef HALAY_RUNTIME_TORCH_COMMUNICATOR_H_
#define HALAY_RUNTIME_TORCH_COMMUNICATOR_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "runtime/collective.h"
#include "runtime/session.h"

namespace halay {

class Communicator;
class Membership;
class TensorOperation;
struct TensorRequest;

// Ranks match named operations in any order, and unnamed ones by their order
// within the process set. Each kind of collective has names of its own.
struct CollectiveOptions {
  std::string name;
  int process_set = kWorld;
};

struct AllreduceOptions {
  std::string name;
  int process_set = kWorld;
  ReduceOp op = ReduceOp::kAverage;
  double prescale = 1.0;
  double postscale = 1.0;
  // For sums and averages of fp32 and fp64. All else travels as it is.
  Compression compression = Compression::kNone;
  // A sparse tensor travels in full, and the result is sparse again.
  bool sparse_as_dense = false;
  // The result is written to the tensor, which is returned.
  bool in_place = false;
};

struct ReduceScatterOptions {
  std::string name;
  int process_set = kWorld;
  ReduceOp op = ReduceOp::kAverage;
  double prescale = 1.0;
  double postscale = 1.0;
  Compression compression = Compression::kNone;
};

struct BroadcastOptions {
  std::string name;
  int process_set = kWorld;
  int root = 0;  // A rank of the job, not a place in the set.
  bool in_place = false;
};

struct AllToAllOptions {
  std::string name;
  int process_set = kWorld;
  // How many rows go to each member, in order. Rows past their sum stay behind.
  // Empty: the same number to each.
  std::vector<int64_t> splits;
};

struct AllToAllResult {
  at::Tensor tensor;
  std::vector<int64_t> splits;  // How many rows came from each member.
};

// An operation in flight, whose tensors must be left alone until Wait returns.
// For one thread at a time. Destroying it waits, unless an exception is
// passing.
template <typename Result>
class [[nodiscard]] Pending {
 public:
  Pending(Pending&& other) noexcept;
  Pending& operator=(Pending&& other) noexcept;
  ~Pending();

  // Whether the operation has ended, well or not.
  bool Poll() const;
  // Waits for at most `timeout`, and returns whether Wait would not block.
  bool WaitFor(absl::Duration timeout);
  // On a GPU the current stream waits, and the host does not wait for the
  // device. A second call has the same outcome.
  Result Wait();

 private:
  friend class Communicator;
  Pending(const Communicator& communicator, TensorRequest request,
          std::vector<at::Tensor> tensors);

  std::unique_ptr<TensorOperation> operation_;
};

// One rank's membership of a job. Thread-safe, and copies share it. The last
// copy shuts down; if an exception is passing, the peers see a failure instead.
//
// Everything throws CollectiveError. Tensors may have any strides, and a list
// of them, a group, may mix types and devices. A dense result that is not in
// place is differentiable, and its backward pass is a collective too.
class Communicator {
 public:
  using Tensors = std::vector<at::Tensor>;

  // Blocks until all ranks have joined. Without a launcher: a job of one rank.
  Communicator();
  explicit Communicator(const SessionOptions& options);

  int rank() const;
  int size() const;
  int local_rank() const;
  int local_size() const;
  Session& session() const;

  // This rank's GPU, which becomes the thread's current device; or the CPU, if
  // there is no GPU or Halay was built without CUDA.
  c10::Device SelectDevice() const;

  at::Tensor Allreduce(const at::Tensor& tensor,
                       const AllreduceOptions& options = {}) const;
  Tensors Allreduce(const Tensors& tensors,
                    const AllreduceOptions& options = {}) const;
  Pending<at::Tensor> AllreduceAsync(
      const at::Tensor& tensor, const AllreduceOptions& options = {}) const;
  Pending<Tensors> AllreduceAsync(const Tensors& tensors,
                                  const AllreduceOptions& options = {}) const;

  // Every member's rows, in rank order. Their numbers may differ.
  at::Tensor AllGather(const at::Tensor& tensor,
                       const CollectiveOptions& options = {}) const;
  Tensors AllGather(const Tensors& tensors,
                    const CollectiveOptions& options = {}) const;
  Pending<at::Tensor> AllGatherAsync(
      const at::Tensor& tensor, const CollectiveOptions& options = {}) const;
  Pending<Tensors> AllGatherAsync(const Tensors& tensors,
                                  const CollectiveOptions& options = {}) const;

  at::Tensor Broadcast(const at::Tensor& tensor,
                       const BroadcastOptions& options = {}) const;
  Tensors Broadcast(const Tensors& tensors,
                    const BroadcastOptions& options = {}) const;
  Pending<at::Tensor> BroadcastAsync(
      const at::Tensor& tensor, const BroadcastOptions& options = {}) const;
  Pending<Tensors> BroadcastAsync(const Tensors& tensors,
                                  const BroadcastOptions& options = {}) const;

  // This rank's rows of the reduction. Where the rows do not divide, the first
  // members get one more.
  at::Tensor ReduceScatter(const at::Tensor& tensor,
                           const ReduceScatterOptions& options = {}) const;
  Tensors ReduceScatter(const Tensors& tensors,
                        const ReduceScatterOptions& options = {}) const;
  Pending<at::Tensor> ReduceScatterAsync(
      const at::Tensor& tensor, const ReduceScatterOptions& options = {}) const;
  Pending<Tensors> ReduceScatterAsync(
      const Tensors& tensors, const ReduceScatterOptions& options = {}) const;

  AllToAllResult AllToAll(const at::Tensor& tensor,
                          const AllToAllOptions& options = {}) const;
  Pending<AllToAllResult> AllToAllAsync(
      const at::Tensor& tensor, const AllToAllOptions& options = {}) const;

  // Among the hosts' threads: it does not wait for a device.
  void Barrier(const CollectiveOptions& options = {}) const;

  // These are Session's, and throw where those return an error.
  int Join() const;
  int AddProcessSet(std::vector<int> ranks) const;
  void RemoveProcessSet(int process_set) const;
  std::vector<int> RanksOf(int process_set) const;

  // Leaves the job in good order. Calling it again does nothing.
  void Shutdown() const;
  // In an elastic job: leaves this group, and returns a member of the next.
  Communicator Regroup() const;

 private:
  friend class Membership;

  std::shared_ptr<Membership> membership_;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_COMMUNICATOR_H_
