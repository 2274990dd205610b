#ifndef HALAY_COORDINATOR_FUSION_PLANNER_H_
#define HALAY_COORDINATOR_FUSION_PLANNER_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

inline constexpr uint64_t kNeverFused = 0;

// Packs operations into numbered buckets of at most `threshold` bytes.
//
// A bucket stays open past operations that are unlike its members or too large
// to fuse, and from one batch to the next. So the plan does not depend on how
// the first step happened to be batched, and nothing waits for a bucket to
// fill: ranks fuse those of its members that are ready together.
class FusionPlanner {
 public:
  explicit FusionPlanner(uint64_t threshold) : threshold_(threshold) {}

  // Returns the operation's bucket, or kNeverFused.
  uint64_t Place(int process_set, const proto::Signature& signature,
                 uint64_t bytes);

  // Numbers up to `last` are in use already.
  void StartAfter(uint64_t last) { last_number_ = last; }

 private:
  // A process set, and a serialized signature without its shape.
  using Likeness = std::pair<int, std::string>;
  struct Bucket {
    uint64_t number = 0;
    uint64_t room = 0;
  };

  uint64_t threshold_;
  uint64_t last_number_ = 0;
  absl::flat_hash_map<Likeness, Bucket> open_;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_FUSION_PLANNER_H_
