// Turns a bucket into one rank's steps. Pure: it moves no data.

#ifndef HALAY_RUNTIME_HOST_PLAN_H_
#define HALAY_RUNTIME_HOST_PLAN_H_

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "runtime/backend.h"
#include "runtime/host/cut.h"
#include "runtime/host/lane.h"
#include "runtime/host/reduce.h"
#include "runtime/host/routing.h"
#include "runtime/host/topology.h"
#include "runtime/host/tuning.h"

namespace halay::host {

// A bucket's work, or one phase of it.
struct Plan {
  std::vector<Piece> pieces;
  std::shared_ptr<const Routing> routing;
  std::array<Arithmetic, kLanes> arithmetic;  // By lane.

  // Local work that must follow all earlier plans and precede this one. Each
  // call does a little, and returns whether that was the last.
  std::function<bool()> prepare;
  bool ends_bucket = true;
  // Keeps the user's buffers alive.
  std::vector<Transfer> transfers;
};

// What a staging block holds at least: a scaled block's worth of fp64.
inline constexpr size_t kSmallestBlock = kScaledBlock * sizeof(double);

class Planner {
 public:
  // `job` must outlive the planner.
  Planner(const Topology& job, int rank, const Tuning& tuning)
      : job_(job), rank_(rank), tuning_(tuning) {}

  // No piece is larger, in any format.
  static size_t BlockBytes(const Tuning& tuning);

  // `members` take part, this rank among them. An average divides by
  // `set_size`. Adasum is not for this function: it takes several plans.
  Plan Make(std::span<const Transfer> bucket, const Ranks& members,
            int set_size);

 private:
  std::shared_ptr<const Routing> RoutingFor(const Ranks& members,
                                            const Pattern& pattern);
  bool GoesDirect(std::span<const Transfer> bucket, const Ranks& members) const;
  size_t PieceBytes(int fan_in) const;

  const Topology& job_;
  const int rank_;
  const Tuning tuning_;
  std::map<std::tuple<Pattern, Ranks>, std::shared_ptr<const Routing>,
           std::less<>>
      routings_;
};

}  // namespace halay::host

#endif  // HALAY_RUNTIME_HOST_PLAN_H_
