#include "runtime/torch/communicator.h"

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/torch/current_stream.h"
#include "runtime/torch/error.h"
#include "runtime/torch/membership.h"
#include "runtime/torch/tensor_operation.h"

namespace halay {
namespace {

using Tensors = Communicator::Tensors;

template <typename Options>
TensorRequest Request(CollectiveKind kind, const Options& options) {
  return {.settings = {.kind = kind,
                       .name = options.name,
                       .process_set = options.process_set}};
}

template <typename Options>
TensorRequest Reduction(CollectiveKind kind, const Options& options) {
  TensorRequest request = Request(kind, options);
  request.settings.reduce = options.op;
  request.settings.prescale = options.prescale;
  request.settings.postscale = options.postscale;
  request.settings.compression = options.compression;
  return request;
}

TensorRequest RequestOf(const AllreduceOptions& options) {
  TensorRequest request = Reduction(CollectiveKind::kAllreduce, options);
  request.sparse_as_dense = options.sparse_as_dense;
  request.in_place = options.in_place;
  return request;
}

TensorRequest RequestOf(const ReduceScatterOptions& options) {
  return Reduction(CollectiveKind::kReduceScatter, options);
}

TensorRequest RequestOf(const CollectiveOptions& options) {
  return Request(CollectiveKind::kUnevenAllGather, options);
}

TensorRequest RequestOf(const BroadcastOptions& options) {
  TensorRequest request = Request(CollectiveKind::kBroadcast, options);
  request.settings.root = options.root;
  request.in_place = options.in_place;
  return request;
}

TensorRequest RequestOf(const AllToAllOptions& options) {
  TensorRequest request = Request(CollectiveKind::kAllToAll, options);
  request.settings.send_rows = options.splits;
  return request;
}

template <typename Result>
Result ResultOf(TensorOperation& operation) {
  const Tensors& results = operation.Wait();
  if constexpr (std::is_same_v<Result, Tensors>) {
    return results;
  } else if constexpr (std::is_same_v<Result, at::Tensor>) {
    return results.front();
  } else {
    return {.tensor = results.front(), .splits = operation.received_rows()};
  }
}

template <typename Result>
Result Run(const Communicator& communicator, TensorRequest request,
           Tensors tensors) {
  request.grouped = std::is_same_v<Result, Tensors>;
  TensorOperation operation(communicator, std::move(request),
                            std::move(tensors));
  return ResultOf<Result>(operation);
}

}  // namespace

template <typename Result>
Pending<Result>::Pending(const Communicator& communicator,
                         TensorRequest request,
                         std::vector<at::Tensor> tensors) {
  request.grouped = std::is_same_v<Result, Tensors>;
  operation_ = std::make_unique<TensorOperation>(
      communicator, std::move(request), std::move(tensors));
  operation_->Submit();
}

template <typename Result>
Pending<Result>::Pending(Pending&& other) noexcept = default;

template <typename Result>
Pending<Result>& Pending<Result>::operator=(Pending&& other) noexcept = default;

template <typename Result>
Pending<Result>::~Pending() = default;

template <typename Result>
bool Pending<Result>::Poll() const {
  return operation_ == nullptr || operation_->Poll();
}

template <typename Result>
bool Pending<Result>::WaitFor(absl::Duration timeout) {
  return operation_ == nullptr || operation_->WaitFor(timeout);
}

template <typename Result>
Result Pending<Result>::Wait() {
  if (operation_ == nullptr) Refuse("Wait", "the operation has been moved");
  return ResultOf<Result>(*operation_);
}

template class Pending<at::Tensor>;
template class Pending<Tensors>;
template class Pending<AllToAllResult>;

Membership& Membership::Of(const Communicator& communicator) {
  return *communicator.membership_;
}

Communicator::Communicator()
    : Communicator(ValueOrThrow(SessionOptions::FromEnvironment())) {}

Communicator::Communicator(const SessionOptions& options)
    : membership_(
          std::make_shared<Membership>(ValueOrThrow(Session::Start(options)))) {
}

int Communicator::rank() const { return session().rank(); }
int Communicator::size() const { return session().size(); }
int Communicator::local_rank() const { return session().local_rank(); }
int Communicator::local_size() const { return session().local_size(); }
Session& Communicator::session() const { return membership_->session(); }

c10::Device Communicator::SelectDevice() const {
  return SelectDeviceOf(local_rank());
}

at::Tensor Communicator::Allreduce(const at::Tensor& tensor,
                                   const AllreduceOptions& options) const {
  return Run<at::Tensor>(*this, RequestOf(options), {tensor});
}

Tensors Communicator::Allreduce(const Tensors& tensors,
                                const AllreduceOptions& options) const {
  return Run<Tensors>(*this, RequestOf(options), tensors);
}

Pending<at::Tensor> Communicator::AllreduceAsync(
    const at::Tensor& tensor, const AllreduceOptions& options) const {
  return {*this, RequestOf(options), {tensor}};
}

Pending<Tensors> Communicator::AllreduceAsync(
    const Tensors& tensors, const AllreduceOptions& options) const {
  return {*this, RequestOf(options), tensors};
}

at::Tensor Communicator::AllGather(const at::Tensor& tensor,
                                   const CollectiveOptions& options) const {
  return Run<at::Tensor>(*this, RequestOf(options), {tensor});
}

Tensors Communicator::AllGather(const Tensors& tensors,
                                const CollectiveOptions& options) const {
  return Run<Tensors>(*this, RequestOf(options), tensors);
}

Pending<at::Tensor> Communicator::AllGatherAsync(
    const at::Tensor& tensor, const CollectiveOptions& options) const {
  return {*this, RequestOf(options), {tensor}};
}

Pending<Tensors> Communicator::AllGatherAsync(
    const Tensors& tensors, const CollectiveOptions& options) const {
  return {*this, RequestOf(options), tensors};
}

at::Tensor Communicator::Broadcast(const at::Tensor& tensor,
                                   const BroadcastOptions& options) const {
  return Run<at::Tensor>(*this, RequestOf(options), {tensor});
}

Tensors Communicator::Broadcast(const Tensors& tensors,
                                const BroadcastOptions& options) const {
  return Run<Tensors>(*this, RequestOf(options), tensors);
}

Pending<at::Tensor> Communicator::BroadcastAsync(
    const at::Tensor& tensor, const BroadcastOptions& options) const {
  return {*this, RequestOf(options), {tensor}};
}

Pending<Tensors> Communicator::BroadcastAsync(
    const Tensors& tensors, const BroadcastOptions& options) const {
  return {*this, RequestOf(options), tensors};
}

at::Tensor Communicator::ReduceScatter(
    const at::Tensor& tensor, const ReduceScatterOptions& options) const {
  return Run<at::Tensor>(*this, RequestOf(options), {tensor});
}

Tensors Communicator::ReduceScatter(const Tensors& tensors,
                                    const ReduceScatterOptions& options) const {
  return Run<Tensors>(*this, RequestOf(options), tensors);
}

Pending<at::Tensor> Communicator::ReduceScatterAsync(
    const at::Tensor& tensor, const ReduceScatterOptions& options) const {
  return {*this, RequestOf(options), {tensor}};
}

Pending<Tensors> Communicator::ReduceScatterAsync(
    const Tensors& tensors, const ReduceScatterOptions& options) const {
  return {*this, RequestOf(options), tensors};
}

AllToAllResult Communicator::AllToAll(const at::Tensor& tensor,
                                      const AllToAllOptions& options) const {
  return Run<AllToAllResult>(*this, RequestOf(options), {tensor});
}

Pending<AllToAllResult> Communicator::AllToAllAsync(
    const at::Tensor& tensor, const AllToAllOptions& options) const {
  return {*this, RequestOf(options), {tensor}};
}

void Communicator::Barrier(const CollectiveOptions& options) const {
  ThrowIfError(
      session().Run({.kind = CollectiveKind::kBarrier,
                     .name = WireName(CollectiveKind::kBarrier, options.name),
                     .process_set = options.process_set}));
}

int Communicator::Join() const { return ValueOrThrow(session().Join()); }

int Communicator::AddProcessSet(std::vector<int> ranks) const {
  return ValueOrThrow(session().AddProcessSet(std::move(ranks)));
}

void Communicator::RemoveProcessSet(int process_set) const {
  ThrowIfError(session().RemoveProcessSet(process_set));
}

std::vector<int> Communicator::RanksOf(int process_set) const {
  std::optional<std::vector<int>> ranks = session().RanksOf(process_set);
  if (!ranks) Refuse("", "there is no process set ", process_set);
  return *std::move(ranks);
}

void Communicator::Shutdown() const { membership_->Shutdown(); }

Communicator Communicator::Regroup() const {
  Communicator next = *this;
  next.membership_ = membership_->Regroup();
  return next;
}

}  // namespace halay
