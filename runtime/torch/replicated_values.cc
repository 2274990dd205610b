// Stages 0 to 2: every rank holds every value.

#include <ATen/core/grad_mode.h>

#include <iterator>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runtime/torch/collectives.h"
#include "runtime/torch/unit_values.h"

namespace halay {
namespace {

class ReplicatedValues final : public UnitValues {
 public:
  ReplicatedValues(UnitContext& context, const Replica* replica)
      : context_(context) {
    const at::NoGradGuard no_grad;
    for (const UnitPlan::Bucket& plan : context.plan.buckets()) {
      Bucket& bucket = buckets_.emplace_back();
      if (replica != nullptr) {
        // At stage 0 no peer is lent the values, so their memory can stay.
        bucket.updated = bucket.whole = replica->values[buckets_.size() - 1];
      } else {
        bucket.whole = context.pool.Lease(plan.size, context.device);
        bucket.updated = offloads() ? context.NewState(plan.updated.count)
                                    : Cut(bucket.whole, plan.updated);
      }
      for (const auto& [parameter, slice] : plan.members) {
        const at::Tensor& value = context.ValueOf(parameter);
        const at::Tensor home = Cut(bucket.whole, slice).view(value.sizes());
        if (context.options.keep_values && replica == nullptr)
          home.copy_(value);
        value.set_(home);
      }
    }
  }

  void Fill(absl::FunctionRef<void(int)> write) override {
    Settle();
    for (int i = 0; i < std::ssize(context_.layout.parameters); ++i) write(i);
    started_ = false;
    Start();
  }

  void Start() override {
    if (std::exchange(started_, true)) return;
    for (int i = 0; i < context_.plan.size(); ++i) {
      context_.Broadcast("first values from " + context_.plan.bucket(i).name,
                         buckets_[i].whole);
    }
    if (!offloads()) return;
    for (int i = 0; i < context_.plan.size(); ++i) {
      buckets_[i].updated.copy_(
          Cut(buckets_[i].whole, context_.plan.bucket(i).updated));
    }
  }

  void Need(std::span<const int> now, std::span<const int> /*next*/) override {
    for (const int i : now) WaitOn(context_.device, buckets_[i].transfer);
  }

  void KeepOnly(std::span<const int> /*buckets*/) override {}

  void Settle() override {
    for (Bucket& bucket : buckets_) WaitOn(context_.device, bucket.transfer);
  }

  const at::Tensor& Updated(int bucket) const override {
    return buckets_[bucket].updated;
  }

  void Publish(int index) override {
    const UnitPlan::Bucket& plan = context_.plan.bucket(index);
    Bucket& bucket = buckets_[index];
    if (offloads()) Cut(bucket.whole, plan.updated).copy_(bucket.updated);
    if (!context_.plan.splits_state()) return;
    if (context_.TravelsByRows(index)) {
      context_.rows->AllGather(bucket.whole);
      return;
    }
    bucket.transfer = context_.Submit(CollectiveKind::kAllGather,
                                      "values from " + plan.name, bucket.whole);
  }

  void AddMemory(OptimizerMemory& memory) const override {
    for (const Bucket& bucket : buckets_) {
      memory.parameters += BytesOf(bucket.whole);
      if (offloads()) memory.offloaded += BytesOf(bucket.updated);
    }
  }

 private:
  struct Bucket {
    at::Tensor whole;
    at::Tensor updated;  // A view of it, unless the optimizer is offloaded.
    // Last, because destroying a handle waits until the tensors are free.
    Handle transfer;
  };

  bool offloads() const {
    return context_.options.offload_optimizer && context_.options.trains;
  }

  UnitContext& context_;
  std::vector<Bucket> buckets_;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<UnitValues> MakeReplicatedValues(UnitContext& context,
                                                 const Replica* replica) {
  return std::make_unique<ReplicatedValues>(context, replica);
}

}  // namespace halay
