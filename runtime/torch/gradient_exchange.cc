#include "runtime/torch/gradient_exchange.h"

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/Event.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "runtime/torch/error.h"
#include "runtime/torch/gradient_layout.h"
#include "runtime/torch/membership.h"
#include "runtime/torch/staging.h"

namespace halay {
namespace {

constexpr int64_t kAbsent = 0;
constexpr int64_t kSparse = 1;
constexpr int64_t kDense = std::numeric_limits<int64_t>::max();

constexpr int64_t kCacheLineBytes = 64;

int64_t FormOf(const at::Tensor& gradient) {
  if (!gradient.defined()) return kAbsent;
  return gradient.is_sparse() ? kSparse + gradient.sparse_dim() : kDense;
}

c10::Stream StreamOf(const at::Tensor& tensor) {
  return c10::impl::VirtualGuardImpl(tensor.device().type())
      .getStream(tensor.device());
}

// Moves a gradient into its view, unless it lies there already.
void Gather(const at::Tensor& parameter, const at::Tensor& view) {
  at::Tensor& gradient = parameter.mutable_grad();
  if (gradient.is_same(view)) return;
  if (!gradient.defined()) {
    view.zero_();
    return;
  }
  if (gradient.is_sparse()) {
    view.zero_().add_(gradient);
  } else {
    view.copy_(gradient);
  }
  gradient = view;
}

at::Tensor NoEntries(const at::Tensor& parameter, int64_t sparse_dim) {
  std::vector<int64_t> shape = parameter.sizes().slice(sparse_dim).vec();
  shape.insert(shape.begin(), 0);
  const at::TensorOptions options = parameter.options().layout(at::kStrided);
  return at::_sparse_coo_tensor_unsafe(
      at::empty({sparse_dim, 0}, options.dtype(at::kLong)),
      at::empty(shape, options), parameter.sizes(),
      options.layout(at::kSparse));
}

}  // namespace

GradientExchange::GradientExchange(Communicator communicator, std::string name,
                                   const DistributedOptimizerOptions& options,
                                   const std::vector<at::Tensor>& parameters,
                                   Refusal refusal)
    : communicator_(std::move(communicator)),
      name_(std::move(name)),
      options_(options),
      member_ranks_(
          Membership::Of(communicator_).SeatIn(options.process_set).members),
      refusal_(std::move(refusal)),
      pool_(communicator_.session()),
      passes_per_step_(options.backward_passes_per_step) {
  const absl::MutexLock lock(mutex_);
  Enroll(parameters);
}

bool GradientExchange::underway() const {
  const absl::MutexLock lock(mutex_);
  return underway_;
}

bool GradientExchange::edits_gradients() const {
  const absl::MutexLock lock(mutex_);
  return edits_gradients_;
}

void GradientExchange::SetPassesPerStep(int passes) {
  const absl::MutexLock lock(mutex_);
  passes_per_step_ = passes;
}

void GradientExchange::BeforeAccumulation(int index) {
  if (getpid() != process_) return;
  const absl::MutexLock lock(mutex_);
  Member& member = members_[index];
  if (member.ready || member.passes >= passes_per_step_) {
    if (refusal_) refusal_(index);
    Refuse(name_, "parameter ", index, " got more than ", member.passes,
           " gradient(s) since the last step, Synchronize or zero_grad of the "
           "DistributedOptimizer; raise backward_passes_per_step");
  }
  const c10::NoGradGuard no_grad;
  ShareOutLastSum(member);
}

void GradientExchange::AfterAccumulation(int index) {
  if (getpid() != process_) return;
  const absl::MutexLock lock(mutex_);
  underway_ = true;
  Member& member = members_[index];
  // A node may pass on an undefined gradient.
  if (!member.parameter.grad().defined()) return;
  ++member.passes;
  const c10::NoGradGuard no_grad;
  if (member.bucket >= 0) Gather(member.parameter, member.view);
  member.identity = member.parameter.grad().unsafeGetTensorImpl();
  member.version = member.parameter.grad()._version();
  if (member.bucket < 0) return;
  if (!member.view.is_cpu()) member.stream = StreamOf(member.view);
  member.ready =
      member.passes == passes_per_step_ && watched_ && !edits_gradients_;
  Bucket& bucket = buckets_[member.bucket];
  if (member.ready && ++bucket.ready == std::ssize(bucket.members)) {
    Launch(bucket);
  }
}

void GradientExchange::Finish(const std::vector<at::Tensor>& parameters,
                              bool discarding, uint32_t fingerprint) {
  const absl::MutexLock lock(mutex_);
  const c10::NoGradGuard no_grad;
  const absl::Cleanup end = [this] {
    mutex_.AssertHeld();
    EndRound();
  };
  Enroll(parameters);
  if (!discarding) LookForEdits();
  for (Member& member : members_) ShareOutLastSum(member);
  const std::vector<Entry> census = TakeCensus(discarding, fingerprint);
  const auto exists = [&](int index) { return census[index].form != kAbsent; };
  const auto launch_if_needed = [&](Bucket& bucket) {
    mutex_.AssertHeld();
    if (!bucket.flight && std::ranges::any_of(bucket.members, exists)) {
      Launch(bucket);
    }
  };
  std::ranges::for_each(buckets_, launch_if_needed);
  // One by one, so that the gradients are never all held twice.
  for (std::vector<int>& members : NewBuckets(census)) {
    AddBucket(std::move(members), census);
    launch_if_needed(buckets_.back());
  }
  ExchangeSparse(census);

  for (Bucket& bucket : buckets_) {
    if (bucket.flight) bucket.flight->Wait();
  }
  if (const auto [some_discard, some_keep] = census.back();
      some_discard != 0 && some_keep != 0) {
    Refuse(name_,
           "some ranks discarded gradients that others were to use; where not "
           "every rank has run backward, all must call Discard()");
  }
  for (int i = 0; i < std::ssize(members_); ++i) {
    Member& member = members_[i];
    if (!exists(i)) continue;
    if (member.bucket >= 0) member.parameter.mutable_grad() = member.view;
    if (options_.op == ReduceOp::kSum) {
      member.sum = member.parameter.grad();
      member.sum_version = member.sum._version();
    }
  }
}

void GradientExchange::Enroll(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) {
    if (enrolled_.insert(parameter.unsafeGetTensorImpl()).second) {
      members_.push_back({.parameter = parameter});
    }
  }
  for (int i = 0; i < std::ssize(members_); ++i) {
    Member& member = members_[i];
    const at::Tensor& parameter = member.parameter;
    if (member.bucket >= 0 && (member.view.device() != parameter.device() ||
                               member.view.dtype() != parameter.dtype() ||
                               member.view.sizes() != parameter.sizes())) {
      Refuse(name_, "parameter ", i,
             " has changed its device, type or shape, and needs a new "
             "DistributedOptimizer");
    }
    if (!parameter.requires_grad() || !parameter.is_leaf()) continue;
    // A change of device or type gives a parameter a new accumulator.
    if (member.hook != nullptr && member.bucket >= 0) continue;
    member.hook.reset();
    if (AccumulationHook::IsOn(parameter)) {
      Refuse(name_, "parameter ", i,
             " belongs to another DistributedOptimizer");
    }
    member.hook = std::make_unique<AccumulationHook>(
        parameter, [this, i] { BeforeAccumulation(i); },
        [this, i] { AfterAccumulation(i); });
  }
}

// No bucket leaves early until this has seen a round, so a program that edits
// at every step is found out before it can race with a transfer.
void GradientExchange::LookForEdits() {
  for (const Member& member : members_) {
    const at::Tensor& gradient = member.parameter.grad();
    if (member.passes < passes_per_step_) continue;
    watched_ = true;
    if (gradient.defined() && gradient.is_sparse()) continue;
    if (gradient.unsafeGetTensorImpl() != member.identity) {
      edits_gradients_ = true;
      continue;
    }
    // Gradients that autograd cut from one tensor share its version.
    const bool shared =
        member.bucket < 0 && gradient.storage().nbytes() != gradient.nbytes();
    edits_gradients_ |= !shared && gradient._version() != member.version;
  }
}

std::vector<GradientExchange::Entry> GradientExchange::TakeCensus(
    bool discarding, uint32_t fingerprint) {
  std::vector<Entry> census;
  census.reserve(members_.size() + 2);
  for (const Member& member : members_) {
    const bool placed = member.bucket >= 0;
    const bool has_left = placed && buckets_[member.bucket].flight;
    census.push_back(
        {.form = has_left ? kDense : FormOf(member.parameter.grad()),
         .place = placed ? (int64_t{member.bucket + 1} << kDimensionOrderBits) |
                               member.dimension_order
                         : DimensionOrderOf(member.parameter)});
  }
  census.push_back({discarding ? 1 : 0, discarding ? 0 : 1});
  census.push_back({fingerprint, -int64_t{fingerprint}});
  static_assert(sizeof(Entry) == 2 * sizeof(int64_t));
  communicator_.Allreduce(
      at::from_blob(census.data(), {std::ssize(census), 2}, at::kLong),
      {.name = name_ + ".census",
       .process_set = options_.process_set,
       .op = ReduceOp::kMax,
       .in_place = true});
  if (const auto [most, minus_least] = census.back(); most != -minus_least) {
    Refuse(name_, "the ranks' parameters differ in name, order, type or shape");
  }
  census.pop_back();
  return census;
}

std::vector<std::vector<int>> GradientExchange::NewBuckets(
    const std::vector<Entry>& census) const {
  std::vector<std::vector<int>> buckets;
  std::vector<int> indices;
  std::vector<at::Tensor> unplaced;
  for (int i = 0; i < std::ssize(members_); ++i) {
    if (members_[i].bucket >= 0) continue;
    if (const size_t number = census[i].place >> kDimensionOrderBits) {
      buckets.resize(std::max(buckets.size(), number - buckets_.size()));
      buckets[number - buckets_.size() - 1].push_back(i);
    } else if (census[i].form == kDense) {
      indices.push_back(i);
      unplaced.push_back(members_[i].parameter);
    }
  }
  // An elastic job's ranks keep the local sizes that they were started with,
  // which differ, and all must make the same buckets.
  const JobShape job = {
      .members = member_ranks_,
      .one_machine = !communicator_.session().elastic() &&
                     communicator_.local_size() == communicator_.size()};
  for (std::vector<int>& bucket :
       GroupIntoBuckets(unplaced, options_.bucket_bytes, job)) {
    for (int& index : bucket) index = indices[index];
    std::ranges::sort(bucket);
    buckets.push_back(std::move(bucket));
  }
  return buckets;
}

void GradientExchange::AddBucket(std::vector<int> members,
                                 const std::vector<Entry>& census) {
  const at::TensorOptions options =
      members_[members.front()].parameter.options();
  const int64_t line = kCacheLineBytes / options.dtype().itemsize();
  std::vector<int64_t> offsets = {0};
  for (const int index : members) {
    const int64_t lines = (members_[index].parameter.numel() + line - 1) / line;
    offsets.push_back(offsets.back() + (lines * line));
  }
  // The gaps travel too, and compression's scale must not see garbage in them.
  at::Tensor flat = pool_.Lease(offsets.back(), options).zero_();
  for (size_t i = 0; i < members.size(); ++i) {
    Member& member = members_[members[i]];
    const at::IntArrayRef sizes = member.parameter.sizes();
    member.bucket = std::ssize(buckets_);
    member.dimension_order =
        census[members[i]].place % (int64_t{1} << kDimensionOrderBits);
    member.view = TensorOn(flat.storage(), options, offsets[i], sizes,
                           StridesFor(sizes, member.dimension_order));
  }
  std::string name =
      absl::StrCat(name_, ".gradients", members.front(), "-", members.back());
  buckets_.push_back({.name = std::move(name),
                      .flat = std::move(flat),
                      .members = std::move(members)});
}

void GradientExchange::Launch(Bucket& bucket) {
  for (const int index : bucket.members) {
    Member& member = members_[index];
    if (member.stream && *member.stream != StreamOf(bucket.flat)) {
      c10::Event written(member.stream->device_type());
      written.record(*member.stream);
      written.block(StreamOf(bucket.flat));
    }
    Gather(member.parameter, member.view);
  }
  AllreduceOptions options = Reduction(bucket.name);
  options.in_place = true;
  // As a group, it fuses with nothing, so timing cannot change NCCL's sums.
  bucket.flight =
      communicator_.AllreduceAsync(Communicator::Tensors{bucket.flat}, options);
}

void GradientExchange::ExchangeSparse(const std::vector<Entry>& census) {
  std::vector<std::pair<at::Tensor, Pending<at::Tensor>>> flights;
  for (int i = 0; i < std::ssize(members_); ++i) {
    if (members_[i].bucket >= 0 || census[i].form == kAbsent) continue;
    const at::Tensor& parameter = members_[i].parameter;
    const at::Tensor gradient =
        parameter.grad().defined()
            ? parameter.grad()
            : NoEntries(parameter, census[i].form - kSparse);
    flights.emplace_back(
        parameter,
        communicator_.AllreduceAsync(
            gradient, Reduction(absl::StrCat(name_, ".gradient", i))));
  }
  for (auto& [parameter, flight] : flights) {
    parameter.mutable_grad() = flight.Wait();
  }
}

void GradientExchange::EndRound() {
  underway_ = false;
  for (Member& member : members_) {
    member.passes = 0;
    member.ready = false;
    member.stream.reset();
  }
  for (Bucket& bucket : buckets_) {
    bucket.ready = 0;
    bucket.flight.reset();
  }
}

// A sum that nobody has zeroed is on every rank, and must count once.
void GradientExchange::ShareOutLastSum(Member& member) const {
  const at::Tensor sum = std::exchange(member.sum, at::Tensor());
  if (sum.defined() && sum.is_same(member.parameter.grad()) &&
      sum._version() == member.sum_version) {
    sum.div_(member_ranks_);
  }
}

AllreduceOptions GradientExchange::Reduction(std::string name) const {
  return {.name = std::move(name),
          .process_set = options_.process_set,
          .op = options_.op,
          .prescale = 1 / options_.gradient_predivide_factor,
          .postscale = options_.gradient_predivide_factor,
          .compression = options_.compression,
          .sparse_as_dense = options_.sparse_as_dense};
}

}  // namespace halay
