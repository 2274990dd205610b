#ifndef HALAY_RUNTIME_TORCH_GRADIENT_EXCHANGE_H_
#define HALAY_RUNTIME_TORCH_GRADIENT_EXCHANGE_H_

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>
#include <unistd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "runtime/torch/autograd.h"
#include "runtime/torch/buffer_pool.h"
#include "runtime/torch/communicator.h"
#include "runtime/torch/distributed_optimizer.h"

namespace halay {

// Combines the ranks' gradients, in rounds that end with Finish.
//
// A round ends with a census: one small allreduce on the host, from which all
// ranks learn which gradients exist anywhere, and in what form. A parameter
// gets its place in a bucket, for good, from the first census that finds it a
// dense gradient. So frozen, idle and sparse parameters cost no memory and hold
// up no bucket. In later rounds a bucket leaves from a hook as soon as it is
// full.
class GradientExchange {
 public:
  // Throws, given the index of a parameter that gets a gradient too many.
  using Refusal = std::function<void(int)>;

  GradientExchange(Communicator communicator, std::string name,
                   const DistributedOptimizerOptions& options,
                   const std::vector<at::Tensor>& parameters,
                   Refusal refusal = {});

  // Whether a backward pass has added to a gradient in this round.
  bool underway() const;
  // Whether the program has changed a gradient between a backward pass and
  // Finish. From then on no bucket leaves before Finish.
  bool edits_gradients() const;
  void SetPassesPerStep(int passes);

  // `parameters` may have grown since the last round. Throws on all ranks if
  // only some are `discarding` the result, for then they are a round apart, or
  // if their `fingerprint`s of the parameters differ.
  void Finish(const std::vector<at::Tensor>& parameters, bool discarding,
              uint32_t fingerprint = 0);

 private:
  struct Member {
    at::Tensor parameter;
    int bucket = -1;
    int64_t dimension_order = 0;
    at::Tensor view;  // Its place in the bucket.
    int passes = 0;
    bool ready = false;  // Counted in its bucket.
    // Its gradient after the last pass: the tensor's address and version.
    const void* identity = nullptr;
    int64_t version = 0;
    std::optional<c10::Stream> stream;  // On which a hook last wrote the view.
    // With kSum: the last round's result, and its version then.
    at::Tensor sum;
    int64_t sum_version = 0;
    std::unique_ptr<AccumulationHook> hook;
  };

  struct Bucket {
    std::string name;
    at::Tensor flat;
    std::vector<int> members;
    int ready = 0;
    std::optional<Pending<Communicator::Tensors>> flight;
  };

  // What a rank knows of one parameter. The census takes the greatest of each.
  struct Entry {
    // kAbsent, kSparse plus the number of sparse dimensions, or kDense.
    int64_t form;
    // The bucket's number from 1, or 0, above the dimension order. From this a
    // rank that had joined learns what was placed meanwhile.
    int64_t place;
  };

  void BeforeAccumulation(int index);
  void AfterAccumulation(int index);

  void Enroll(const std::vector<at::Tensor>& parameters)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void LookForEdits() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // After the parameters' entries comes one more: whether any rank is
  // discarding, and whether any is not.
  std::vector<Entry> TakeCensus(bool discarding, uint32_t fingerprint)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the members of the buckets that this rank has yet to make.
  std::vector<std::vector<int>> NewBuckets(const std::vector<Entry>& census)
      const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddBucket(std::vector<int> members, const std::vector<Entry>& census)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Launch(Bucket& bucket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExchangeSparse(const std::vector<Entry>& census)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndRound() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void ShareOutLastSum(Member& member) const;
  AllreduceOptions Reduction(std::string name) const;

  const Communicator communicator_;
  const std::string name_;
  const DistributedOptimizerOptions options_;
  const int member_ranks_;
  const Refusal refusal_;
  // A forked child has the hooks and shares the buckets, and must leave them
  // be.
  const pid_t process_ = getpid();
  BufferPool pool_;

  // Autograd has a thread for each device.
  mutable absl::Mutex mutex_;
  int passes_per_step_ ABSL_GUARDED_BY(mutex_);
  bool edits_gradients_ ABSL_GUARDED_BY(mutex_) = false;
  // Whether a round has shown what the program does between backward and
  // Finish.
  bool watched_ ABSL_GUARDED_BY(mutex_) = false;
  bool underway_ ABSL_GUARDED_BY(mutex_) = false;
  std::unordered_set<const void*> enrolled_ ABSL_GUARDED_BY(mutex_);
  std::vector<Bucket> buckets_ ABSL_GUARDED_BY(mutex_);
  std::vector<Member> members_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_GRADIENT_EXCHANGE_H_
