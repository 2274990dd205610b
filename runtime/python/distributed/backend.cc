#include "runtime/python/distributed/backend.h"

#include <ATen/ops/from_blob.h>
#include <c10/util/Exception.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/python/distributed/calls.h"
#include "runtime/torch/error.h"

namespace halay::python {
namespace {

using c10d::OpType;
using Started = c10::intrusive_ptr<c10d::Work>;

template <typename T>
const T& Only(const std::vector<T>& list) {
  TORCH_CHECK_VALUE(list.size() == 1, "a rank takes part with one tensor, not ",
                    list.size());
  return list.front();
}

// Ranks other than the root pass no list.
Tensors RootsList(const std::vector<Tensors>& lists) {
  return lists.empty() ? Tensors() : Only(lists);
}

[[noreturn]] void RefusePointToPoint() {
  TORCH_CHECK_NOT_IMPLEMENTED(
      false,
      "the halay backend has no send and recv; pass them a group from "
      "new_group(backend=\"gloo\") or new_group(backend=\"nccl\")");
}

class GroupBackend final : public c10d::Backend {
 public:
  explicit GroupBackend(std::shared_ptr<Group> group)
      : Backend(group->session().rank(), group->session().size()),
        group_(std::move(group)),
        calls_(rank_, size_) {
    init();
  }

  // NOLINTNEXTLINE(readability-const-return-type): the base class's signature.
  const std::string getBackendName() const override { return "halay"; }
  void setTimeout(std::chrono::milliseconds timeout) override {
    group_->set_timeout(absl::FromChrono(timeout));
  }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return group_->calls(); }
  void shutdown() override { group_->Shutdown(); }
  void abort() override { group_->Abort("the process group was aborted"); }

  // DDP's buckets, which peers then read where they lie. The CPU has no index.
  bool supportsTensorAlloc(c10::DeviceIndex device) override {
    return device < 0;
  }
  // NOLINTNEXTLINE(google-runtime-int): the base class's signature.
  at::Tensor allocateTensor(long count, at::TensorOptions options) override {
    if (count == 0 || size_ == 1 || !options.device().is_cpu()) {
      return at::empty({count}, options);
    }
    const std::shared_ptr<Buffer> buffer = ValueOrThrow(
        group_->session().Allocate(count * options.dtype().itemsize()));
    return at::from_blob(
        buffer->data(), {count}, [buffer](void* /*data*/) {}, options);
  }

  Started allreduce(Tensors& tensors,
                    const c10d::AllreduceOptions& options) override {
    return Start("all_reduce", OpType::ALLREDUCE, options,
                 calls_.Allreduce({Only(tensors)}, options.reduceOp));
  }
  Started allreduce_sparse(Tensors& tensors,
                           const c10d::AllreduceOptions& options) override {
    return allreduce(tensors, options);
  }
  Started allreduce_coalesced(
      Tensors& tensors,
      const c10d::AllreduceCoalescedOptions& options) override {
    return Start("all_reduce_coalesced", OpType::ALLREDUCE_COALESCED, options,
                 calls_.Allreduce(tensors, options.reduceOp));
  }
  Started reduce(Tensors& tensors,
                 const c10d::ReduceOptions& options) override {
    return Start(
        "reduce", OpType::REDUCE, options,
        calls_.Reduce(Only(tensors), options.reduceOp, options.rootRank));
  }
  Started broadcast(Tensors& tensors,
                    const c10d::BroadcastOptions& options) override {
    return Start("broadcast", OpType::BROADCAST, options,
                 calls_.Broadcast(Only(tensors), options.rootRank));
  }

  Started allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override {
    return Start("all_gather", OpType::ALLGATHER, options,
                 calls_.AllGather(outputs, inputs));
  }
  // Its lists go by rank first.
  Started allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                              const c10d::AllgatherOptions& options) override {
    std::vector<Tensors> parts(inputs.size());
    for (const Tensors& of_rank : outputs) {
      TORCH_CHECK_VALUE(of_rank.size() == inputs.size(),
                        "each rank's list must have an output for each input");
      for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(of_rank[i]);
    }
    return Start("all_gather_coalesced", OpType::ALLGATHER_COALESCED, options,
                 calls_.AllGather(parts, inputs));
  }
  Started _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) override {
    return Start("all_gather_into_tensor", OpType::_ALLGATHER_BASE, options,
                 calls_.AllGatherInto({output}, {input}));
  }
  Started allgather_into_tensor_coalesced(
      Tensors& outputs, Tensors& inputs,
      const c10d::AllgatherOptions& options) override {
    return Start("all_gather_into_tensor", OpType::COALESCED, options,
                 calls_.AllGatherInto(outputs, inputs));
  }

  Started reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ReduceScatterOptions& options) override {
    return Start(
        "reduce_scatter", OpType::REDUCE_SCATTER, options,
        calls_.ReduceScatter(Only(outputs), Only(inputs), options.reduceOp));
  }
  Started _reduce_scatter_base(
      at::Tensor& output, at::Tensor& input,
      const c10d::ReduceScatterOptions& options) override {
    return Start("reduce_scatter_tensor", OpType::_REDUCE_SCATTER_BASE, options,
                 calls_.ReduceScatterFrom({output}, {input}, options.reduceOp));
  }
  Started reduce_scatter_tensor_coalesced(
      Tensors& outputs, Tensors& inputs,
      const c10d::ReduceScatterOptions& options) override {
    return Start("reduce_scatter_tensor", OpType::COALESCED, options,
                 calls_.ReduceScatterFrom(outputs, inputs, options.reduceOp));
  }

  Started gather(std::vector<Tensors>& outputs, Tensors& inputs,
                 const c10d::GatherOptions& options) override {
    return Start(
        "gather", OpType::GATHER, options,
        calls_.Gather(RootsList(outputs), Only(inputs), options.rootRank));
  }
  Started scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                  const c10d::ScatterOptions& options) override {
    return Start(
        "scatter", OpType::SCATTER, options,
        calls_.Scatter(Only(outputs), RootsList(inputs), options.rootRank));
  }
  Started alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& options) override {
    return Start("all_to_all", OpType::ALLTOALL, options,
                 calls_.AllToAll(outputs, inputs));
  }
  Started alltoall_base(at::Tensor& output, at::Tensor& input,
                        std::vector<int64_t>& output_splits,
                        std::vector<int64_t>& input_splits,
                        const c10d::AllToAllOptions& options) override {
    return Start(
        "all_to_all_single", OpType::ALLTOALL_BASE, options,
        calls_.AllToAllSingle(output, input, output_splits, input_splits));
  }

  Started barrier(const c10d::BarrierOptions& options) override {
    return Start("barrier", OpType::BARRIER, options, {});
  }

  Started send(Tensors& /*tensors*/, int /*rank*/, int /*tag*/) override {
    RefusePointToPoint();
  }
  Started recv(Tensors& /*tensors*/, int /*rank*/, int /*tag*/) override {
    RefusePointToPoint();
  }
  Started recvAnysource(Tensors& /*tensors*/, int /*tag*/) override {
    RefusePointToPoint();
  }

 private:
  template <typename Options>
  Started Start(std::string_view name, OpType type, const Options& options,
                Call call) {
    call.name = name;
    call.type = type;
    call.asynchronous = options.asyncOp;
    call.timeout = options.timeout;
    return group_->Start(std::move(call));
  }

  const std::shared_ptr<Group> group_;
  const Calls calls_;
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> MakeBackend(std::shared_ptr<Group> group) {
  return c10::make_intrusive<GroupBackend>(std::move(group));
}

}  // namespace halay::python
