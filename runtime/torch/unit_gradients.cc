#include "runtime/torch/unit_gradients.h"

#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "runtime/torch/collectives.h"

namespace halay {

UnitGradients::UnitGradients(UnitContext& context)
    : context_(context),
      plan_(context.plan),
      missing_terms_(context.layout.parameters.size()),
      buckets_(plan_.size()) {
  const UnitOptimizerOptions& options = context.options;
  if (!options.trains) return;
  if (!plan_.splits_gradients() && !options.offload_optimizer) return;
  for (int i = 0; i < plan_.size(); ++i) {
    buckets_[i].sum = context.NewState(plan_.bucket(i).updated.count);
  }
}

void UnitGradients::BeginStep(int passes) {
  for (const Bucket& bucket : buckets_) {
    TORCH_CHECK(!in_step_ || (!bucket.whole.defined() && bucket.sums == 0),
                "the last step has not ended");
  }
  in_step_ = true;
  for (int i = 0; i < std::ssize(missing_terms_); ++i) {
    missing_terms_[i] = plan_.PlaceOf(i).terms * passes;
  }
  for (int i = 0; i < plan_.size(); ++i) {
    buckets_[i].missing_terms = plan_.bucket(i).terms * passes;
    buckets_[i].sums = 0;
  }
}

void UnitGradients::Enter(int unit) {
  unit_ = unit;
  for (const int index : plan_.Reads({unit})) {
    if (plan_.splits_gradients()) Collect(index);
    if (!buckets_[index].whole.defined()) Lease(index);
  }
}

void UnitGradients::Lease(int index) {
  const UnitPlan::Bucket& plan = plan_.bucket(index);
  at::Tensor& whole = buckets_[index].whole;
  if (plan_.splits_gradients()) {
    for (int other = 0; other < plan_.size(); ++other) {
      if (plan_.WaitsForRoom(index, other)) Collect(other);
    }
    whole = context_.workspace.Lease(index);
  } else {
    whole = context_.pool.Lease(plan.size, context_.device);
  }
  // Compression scales by the largest value that it finds, gaps included.
  for (const Slice gap : plan.Gaps()) Cut(whole, gap).zero_();
  for (const auto& [parameter, slice] : plan.members) {
    const at::Tensor& value = context_.ValueOf(parameter);
    value.mutable_grad() = Cut(whole, slice).view(value.sizes());
  }
}

void UnitGradients::Ready(int parameter) {
  const int index = plan_.PlaceOf(parameter).bucket;
  Bucket& bucket = buckets_[index];
  TORCH_CHECK(
      missing_terms_[parameter] > 0 && bucket.whole.defined() && !bucket.sent,
      "no gradient of ", context_.layout.parameters[parameter].name,
      " is expected now");
  --missing_terms_[parameter];
  --bucket.missing_terms;
  if (plan_.splits_gradients()) {
    if (bucket.missing_terms % plan_.bucket(index).terms != 0) return;
    TakeViewsBack(index);
    Send(index);
  } else if (bucket.missing_terms == 0 && !context_.options.clip_locally) {
    Send(index);
  }
}

// What the unit before has sent had this one's time to travel. A pass ends with
// nothing in flight, since the next needs the room.
void UnitGradients::Leave(int unit) {
  if (!plan_.splits_gradients()) return;
  for (int i = 0; i < plan_.size(); ++i) {
    if (unit == 0 || buckets_[i].sender != unit) Collect(i);
  }
}

void UnitGradients::Send(int index) {
  Bucket& bucket = buckets_[index];
  bucket.sent = true;
  bucket.sender = unit_;
  if (context_.TravelsByRows(index)) return;  // That waits, so Collect does it.
  bucket.exchange =
      context_.Submit(plan_.splits_state() ? CollectiveKind::kReduceScatter
                                           : CollectiveKind::kAllreduce,
                      "gradients from " + plan_.bucket(index).name,
                      bucket.whole, context_.options.compression);
}

void UnitGradients::Collect(int index) {
  Bucket& bucket = buckets_[index];
  if (!bucket.sent) return;
  if (context_.TravelsByRows(index)) context_.rows->ReduceScatter(bucket.whole);
  WaitOn(context_.device, bucket.exchange);
  bucket.sent = false;
  if (!bucket.sum.defined()) return;
  const at::Tensor slice = Cut(bucket.whole, plan_.bucket(index).updated);
  if (bucket.sums++ == 0) {
    bucket.sum.copy_(slice);
  } else {
    bucket.sum.add_(slice.to(context_.state_device));
  }
  if (plan_.splits_gradients()) bucket.whole.reset();
}

void UnitGradients::CheckComplete() const {
  for (int i = 0; i < std::ssize(missing_terms_); ++i) {
    TORCH_CHECK(in_step_ && missing_terms_[i] == 0, "the gradient of ",
                context_.layout.parameters[i].name, " is not complete");
  }
}

std::vector<at::Tensor> UnitGradients::Unsent() const {
  std::vector<at::Tensor> gradients;
  gradients.reserve(buckets_.size());
  for (const Bucket& bucket : buckets_) gradients.push_back(bucket.whole);
  return gradients;
}

void UnitGradients::DivideAndSend(const at::Tensor& divisor) {
  for (int i = 0; i < plan_.size(); ++i) {
    buckets_[i].whole.div_(divisor);
    Send(i);
  }
}

void UnitGradients::WaitForAll() {
  for (int i = 0; i < plan_.size(); ++i) Collect(i);
}

at::Tensor UnitGradients::Sum(int index) {
  Collect(index);
  const Bucket& bucket = buckets_[index];
  return bucket.sum.defined() ? bucket.sum
                              : Cut(bucket.whole, plan_.bucket(index).updated);
}

void UnitGradients::TakeViewsBack(int index) const {
  for (const Segment& member : plan_.bucket(index).members) {
    context_.ValueOf(member.parameter).mutable_grad().reset();
  }
}

void UnitGradients::EndStep() {
  for (int i = 0; i < plan_.size(); ++i) {
    TakeViewsBack(i);
    buckets_[i].whole.reset();
  }
  in_step_ = false;
}

void UnitGradients::AddMemory(OptimizerMemory& memory) const {
  if (!context_.options.trains) return;
  for (int i = 0; i < plan_.size(); ++i) {
    if (!plan_.splits_gradients()) {
      memory.gradients += plan_.bucket(i).size * int64_t{sizeof(float)};
    }
    if (!buckets_[i].sum.defined()) continue;
    (context_.options.offload_optimizer ? memory.offloaded
                                        : memory.gradients) +=
        BytesOf(buckets_[i].sum);
  }
}

}  // namespace halay
