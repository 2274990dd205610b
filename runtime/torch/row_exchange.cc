#include "runtime/torch/row_exchange.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/torch/collectives.h"
#include "runtime/torch/unit_context.h"

namespace halay {
namespace {

constexpr int64_t kParcelsInBucket = 16;
// A smaller table is not worth two collectives that nothing overlaps.
constexpr int64_t kLeastElements = int64_t{1} << 20;

// The table's `rows` and all else in its bucket, in ascending order.
std::vector<Slice> UsedSlices(const UnitContext& context, int parameter,
                              std::span<const int64_t> rows) {
  const at::Tensor& table = context.ValueOf(parameter);
  const int64_t height = table.size(0);
  const int64_t width = table.size(1);
  std::vector<bool> wanted(height);
  for (const int64_t row : rows) {
    TORCH_CHECK(row >= 0 && row < height,
                context.layout.parameters[parameter].name, " has no row ", row);
    wanted[row] = true;
  }
  const UnitPlan::Place& place = context.plan.PlaceOf(parameter);
  std::vector<Slice> used = {{0, place.offset}};
  for (int64_t row = 0; row < height; ++row) {
    if (wanted[row]) used.push_back({place.offset + (row * width), width});
  }
  const int64_t end = place.offset + table.numel();
  used.push_back({end, context.plan.bucket(place.bucket).size - end});
  return used;
}

}  // namespace

bool RowExchange::Suits(const UnitContext& context, int parameter) {
  const UnitPlan& plan = context.plan;
  const at::Tensor& table = context.layout.parameters.at(parameter).value;
  // Compression's blocks would hold other values, and so round differently.
  return context.device.is_cpu() && context.session.size() > 1 &&
         plan.splits_state() && !plan.splits_values() &&
         context.options.compression == Compression::kNone &&
         plan.PlaceOf(parameter).terms == 1 && table.dim() == 2 &&
         table.numel() >= kLeastElements;
}

RowExchange::RowExchange(const UnitContext& context, int parameter)
    : context_(context),
      bucket_(context.plan.PlaceOf(parameter).bucket),
      part_size_((context.plan.bucket(bucket_).own.count / kParcelsInBucket) +
                 1),
      parcels_(1) {}

std::unique_ptr<RowExchange> RowExchange::Make(const UnitContext& context,
                                               int parameter,
                                               std::span<const int64_t> rows) {
  std::unique_ptr<RowExchange> made(new RowExchange(context, parameter));
  const std::vector<Slice> used = UsedSlices(context, parameter, rows);
  for (int owner = 0; owner < context.session.size(); ++owner) {
    made->Pack(used, owner);
  }
  if (2 * std::ssize(made->parcels_) > kParcelsInBucket) return nullptr;
  return made;
}

void RowExchange::Rehearse(const UnitContext& context, int parameter) {
  const RowExchange empty(context, parameter);
  const at::Tensor nothing = at::empty({0}, at::kFloat);
  empty.ReduceScatter(nothing);
  empty.AllGather(nothing);
}

void RowExchange::Pack(std::span<const Slice> used, int owner) {
  const Slice owned = SliceOf(context_.plan.bucket(bucket_).size, owner,
                              context_.session.size());
  int64_t packed = 0;
  for (const Slice slice : used) {
    for (Slice left = Overlap(slice, owned); left.count > 0;) {
      const auto parcel = static_cast<size_t>(packed / part_size_);
      const int64_t filled = packed % part_size_;
      const int64_t count = std::min(left.count, part_size_ - filled);
      if (parcel == parcels_.size()) parcels_.emplace_back();
      parcels_[parcel].push_back({.home = {left.offset, count},
                                  .offset = (owner * part_size_) + filled,
                                  .own = owner == context_.session.rank()});
      packed += count;
      left = {left.offset + count, left.count - count};
    }
  }
}

void RowExchange::Exchange(CollectiveKind kind, const at::Tensor& whole) const {
  const bool sums = kind == CollectiveKind::kReduceScatter;
  const std::string name =
      (sums ? "rows of gradients from " : "rows of values from ") +
      context_.plan.bucket(bucket_).name;
  const at::Tensor parcel =
      at::empty({part_size_ * context_.session.size()}, at::kFloat);
  auto* home = whole.data_ptr<float>();
  auto* packed = parcel.data_ptr<float>();
  for (const std::vector<Stretch>& stretches : parcels_) {
    parcel.zero_();
    for (const auto& [slice, offset, own] : stretches) {
      if (!sums && !own) continue;
      std::copy_n(home + slice.offset, slice.count, packed + offset);
    }
    Handle handle = context_.Submit(kind, name, parcel);
    WaitOn(context_.device, handle);
    for (const auto& [slice, offset, own] : stretches) {
      if (sums != own) continue;
      std::copy_n(packed + offset, slice.count, home + slice.offset);
    }
  }
}

void RowExchange::ReduceScatter(const at::Tensor& gradients) const {
  Exchange(CollectiveKind::kReduceScatter, gradients);
}

void RowExchange::AllGather(const at::Tensor& values) const {
  Exchange(CollectiveKind::kAllGather, values);
}

}  // namespace halay
