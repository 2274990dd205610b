#include "runtime/torch/bucket_plan.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/rounding.h"

namespace halay {
namespace {

constexpr int64_t kFloatsPerCacheLine = 16;

}  // namespace

Slice Overlap(Slice a, Slice b) {
  const int64_t begin = std::max(a.offset, b.offset);
  const int64_t end = std::min(a.offset + a.count, b.offset + b.count);
  return {begin, std::max<int64_t>(end - begin, 0)};
}

std::vector<Segment> BucketPlan::Within(Slice slice) const {
  std::vector<Segment> parts;
  for (const Segment& member : members) {
    const Slice part = Overlap(member.slice, slice);
    if (part.count > 0) parts.push_back({member.parameter, part});
  }
  return parts;
}

std::vector<Slice> BucketPlan::Gaps() const {
  std::vector<Slice> gaps;
  for (size_t i = 0; i < members.size(); ++i) {
    const int64_t begin = members[i].slice.offset + members[i].slice.count;
    const int64_t end =
        i + 1 < members.size() ? members[i + 1].slice.offset : size;
    if (begin < end) gaps.push_back({begin, end - begin});
  }
  return gaps;
}

std::vector<BucketPlan> PlanBuckets(std::span<const int64_t> counts,
                                    std::span<const std::vector<int>> units,
                                    int ranks) {
  std::vector<BucketPlan> plans;
  std::vector<bool> placed(counts.size());
  for (const std::vector<int>& unit : units) {
    BucketPlan plan;
    for (const int parameter : unit) {
      if (parameter < 0 || std::cmp_greater_equal(parameter, counts.size())) {
        throw std::invalid_argument(absl::StrCat(
            "a unit uses parameter ", parameter, ", which does not exist"));
      }
      if (placed[parameter]) continue;
      placed[parameter] = true;
      plan.members.push_back({parameter, {plan.size, counts[parameter]}});
      plan.size = RoundUp(plan.size + counts[parameter], kFloatsPerCacheLine);
    }
    plan.size = RoundUp(plan.size, kFloatsPerCacheLine * ranks);
    if (!plan.members.empty()) plans.push_back(std::move(plan));
  }
  if (const auto unused = std::find(placed.begin(), placed.end(), false);
      unused != placed.end()) {
    throw std::invalid_argument(
        absl::StrCat("no unit uses parameter ", unused - placed.begin()));
  }
  return plans;
}

}  // namespace halay
