#include "runtime/host/plan.h"

#include <algorithm>

namespace halay::host {
namespace {

// A job uses a few patterns again and again. One that keeps making new process
// sets merely has them worked out anew.
constexpr size_t kMostRoutings = 256;

// What a member may read from others in a direct allreduce. Above it, the hop
// that is saved matters less than the work that is repeated.
constexpr size_t kDirectBytes = size_t{128} * 1024;
constexpr size_t kMostDirectMembers = 16;

Format Compressed(const Collective& collective) {
  if (collective.compression == Compression::kNone ||
      !IsFloatingPoint(collective.type) || SizeOf(collective.type) == 2 ||
      (collective.reduce != ReduceOp::kSum &&
       collective.reduce != ReduceOp::kAverage)) {
    return Format::kPlain;
  }
  return collective.compression == Compression::kFloat16
             ? Format::kScaledFloat16
             : Format::kScaledBFloat16;
}

// How one host's part of a reduction travels, so that it does not overflow
// where the total would not.
Format PartialFormat(const Collective& collective) {
  const ReduceOp op = collective.reduce;
  if (!IsFloatingPoint(collective.type)) {
    return op == ReduceOp::kAverage ? Format::kWide : Format::kPlain;
  }
  if (SizeOf(collective.type) > 2) return Compressed(collective);
  if (op == ReduceOp::kSum || op == ReduceOp::kAverage) {
    return collective.type == DataType::kFloat16 ? Format::kScaledFloat16
                                                 : Format::kPlain;
  }
  const bool selects = op != ReduceOp::kProduct && collective.prescale == 1.0;
  return selects ? Format::kPlain : Format::kWide;
}

std::array<Arithmetic, kLanes> ArithmeticOf(const Collective& collective,
                                            int hosts, int set_size) {
  std::array<Arithmetic, kLanes> lanes;
  lanes.fill({.type = collective.type, .op = collective.reduce});
  const bool allreduce = collective.kind == CollectiveKind::kAllreduce;
  if (!allreduce && collective.kind != CollectiveKind::kReduceScatter) {
    return lanes;
  }
  lanes[hosts == 1 ? kTotal : kPartial].prescale = collective.prescale;
  if (collective.reduce == ReduceOp::kAverage) lanes[kTotal].divisor = set_size;
  lanes[kTotal].postscale = collective.postscale;
  if (hosts == 1) return lanes;

  // What stays on the owner's host is rounded like what leaves it, or a result
  // would depend on who the owner is.
  lanes[kPartial].to = lanes[kTotal].from = PartialFormat(collective);
  if (allreduce) {
    lanes[kTotal].to = Compressed(collective);
    for (const Lane lane : {kSpread, kCollect}) {
      lanes[lane].from = lanes[lane].to = lanes[kTotal].to;
    }
  }
  return lanes;
}

}  // namespace

size_t Planner::BlockBytes(const Tuning& tuning) {
  // Whole cache lines, which also aligns every type.
  return (std::max(tuning.block_bytes, kSmallestBlock) + 63) / 64 * 64;
}

size_t Planner::PieceBytes(int fan_in) const {
  // A step reads a piece from each source. With many, the pieces shrink so
  // that a step stays short.
  return tuning_.block_bytes / ((fan_in + 7) / 8);
}

bool Planner::GoesDirect(std::span<const Transfer> bucket,
                         const Ranks& members) const {
  const Collective& first = bucket.front().collective;
  if (first.kind != CollectiveKind::kAllreduce || members.size() == 1) {
    return false;
  }
  if (tuning_.algorithm != Algorithm::kAuto) {
    return tuning_.algorithm == Algorithm::kDirect;
  }
  size_t count = 0;
  for (const Transfer& transfer : bucket) {
    count += ElementsOf(transfer.collective);
  }
  return members.size() <= kMostDirectMembers &&
         count * SizeOf(first.type) * (members.size() - 1) <= kDirectBytes;
}

std::shared_ptr<const Routing> Planner::RoutingFor(const Ranks& members,
                                                   const Pattern& pattern) {
  const auto known = routings_.find(std::tie(pattern, members));
  if (known != routings_.end()) return known->second;
  if (routings_.size() >= kMostRoutings) routings_.clear();
  return routings_[{pattern, members}] = std::make_shared<Routing>(
             MakeRouting(job_, members, rank_, pattern));
}

Plan Planner::Make(std::span<const Transfer> bucket, const Ranks& members,
                   int set_size) {
  const Collective& first = bucket.front().collective;
  Plan plan;
  plan.routing = RoutingFor(
      members,
      {.kind = first.kind,
       .root = first.kind == CollectiveKind::kBroadcast ? first.root : 0,
       .direct = GoesDirect(bucket, members)});
  const Routing& routing = *plan.routing;
  plan.arithmetic = ArithmeticOf(first, routing.hosts, set_size);

  const Format partial = plan.arithmetic[kPartial].to;
  const size_t size = SizeOf(first.type);
  const size_t widest = std::max(size, BytesOf(first.type, partial, 1));
  const size_t granule = IsScaled(partial) ? kScaledBlock : 1;
  const size_t granules =
      std::max<size_t>(PieceBytes(routing.fan_in) / (widest * granule), 1);
  plan.pieces = Cut(bucket, {.place = routing.place,
                             .members = static_cast<int>(members.size()),
                             .free_owners = routing.free_owners,
                             .piece_bytes = granules * granule * size,
                             .granule = granule * size});
  return plan;
}

}  // namespace halay::host
