#include "runtime/torch/tensor_operation.h"

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <exception>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/torch/collective_gradient.h"
#include "runtime/torch/collectives.h"
#include "runtime/torch/error.h"

namespace halay {
namespace {

std::string_view PrefixOf(CollectiveKind kind) {
  switch (kind) {
    case CollectiveKind::kAllreduce:
      return "allreduce.";
    case CollectiveKind::kReduceScatter:
      return "reducescatter.";
    case CollectiveKind::kAllGather:
    case CollectiveKind::kUnevenAllGather:
      return "allgather.";
    case CollectiveKind::kBroadcast:
      return "broadcast.";
    case CollectiveKind::kBarrier:
      return "barrier.";
    case CollectiveKind::kAllToAll:
      return "alltoall.";
  }
  return "";
}

std::string Prefixed(std::string_view prefix, const std::string& name) {
  return name.empty() ? name : absl::StrCat(prefix, name);
}

// The memory that a group is to overwrite. Of tensors that overlap, such as
// tied weights, all but the first go through a copy.
class Claims {
 public:
  bool Add(const at::Tensor& tensor) {
    if (!tensor.has_storage() || !tensor.is_contiguous()) return false;
    const auto begin = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
    const uintptr_t end = begin + tensor.nbytes();
    const auto next = ends_.lower_bound(end);
    if (next != ends_.begin() && std::prev(next)->second > begin) return false;
    if (begin < end) ends_[begin] = end;
    return true;
  }

 private:
  std::map<uintptr_t, uintptr_t> ends_;  // By beginning. They do not overlap.
};

}  // namespace

std::string WireName(CollectiveKind kind, const std::string& name) {
  return Prefixed(PrefixOf(kind), name);
}

TensorOperation::TensorOperation(Communicator communicator,
                                 TensorRequest request,
                                 std::vector<at::Tensor> tensors)
    : communicator_(std::move(communicator)), request_(std::move(request)) {
  differentiable_ = c10::GradMode::is_enabled() && !request_.in_place &&
                    std::ranges::any_of(tensors, IsDifferentiable);
  const c10::NoGradGuard no_grad;
  const std::string name =
      WireName(request_.settings.kind, request_.settings.name);
  Claims claims;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string member = request_.grouped && !name.empty()
                                   ? absl::StrCat("grouped_", name, ".", i)
                                   : name;
    at::Tensor& tensor = tensors[i];
    if (!tensor.defined()) Refuse(member, "the tensor is undefined");
    if (tensor.is_nested() ||
        (tensor.layout() != at::kStrided && !tensor.is_sparse())) {
      Refuse(member, "a tensor must be strided, or sparse in COO form");
    }
    const bool may_overwrite =
        request_.in_place && (tensors.size() == 1 || claims.Add(tensor));
    Stage(std::move(tensor), member, may_overwrite);
  }
}

TensorOperation::~TensorOperation() {
  if (!submitted_ || finished_) return;
  if (probe_.unwinding()) {
    for (Flight& flight : flights_) {
      Membership::Of(communicator_).Abandon(std::move(flight.handle));
    }
  } else {
    Finish();
  }
}

void TensorOperation::Stage(at::Tensor tensor, const std::string& name,
                            bool may_overwrite) {
  const Collective& settings = request_.settings;
  Item item = {.tensor = std::move(tensor), .first_part = parts_.size()};
  at::Tensor dense = item.tensor;
  if (item.tensor.is_sparse()) {
    item.travels_sparse = settings.kind == CollectiveKind::kAllreduce &&
                          !request_.sparse_as_dense &&
                          item.tensor.is_floating_point() &&
                          (settings.reduce == ReduceOp::kSum ||
                           settings.reduce == ReduceOp::kAverage);
    if (!item.travels_sparse) dense = item.tensor.to_dense();
    may_overwrite = true;
  } else if (request_.in_place && !may_overwrite) {
    dense = item.tensor.clone(at::MemoryFormat::Contiguous);
    may_overwrite = true;
  }
  if (item.travels_sparse) {
    StageSparse(item.tensor, name);
  } else {
    parts_.emplace_back(Membership::Of(communicator_), settings, name, dense,
                        may_overwrite);
  }
  items_.push_back(std::move(item));
}

void TensorOperation::StageSparse(const at::Tensor& tensor,
                                  const std::string& name) {
  Membership& membership = Membership::Of(communicator_);
  const at::Tensor entries = tensor.coalesce();
  const Collective gather = {.kind = CollectiveKind::kUnevenAllGather,
                             .process_set = request_.settings.process_set};
  parts_.emplace_back(membership, gather, Prefixed("indices_", name),
                      entries._indices().t(), false);
  parts_.emplace_back(membership, gather, Prefixed("values_", name),
                      entries._values(), false);
  // No elements: it has the ranks compare their shapes and settings.
  std::vector<int64_t> shape = tensor.sizes().vec();
  shape.insert(shape.begin(), 0);
  parts_.emplace_back(membership, request_.settings, name,
                      at::empty(shape, tensor.scalar_type()), true);
}

void TensorOperation::Submit() {
  submitted_ = true;
  Session& session = communicator_.session();
  // The runtime's groups are of one type and device.
  std::map<std::pair<DataType, c10::DeviceIndex>, std::vector<Collective>>
      groups;
  for (StagedTensor& part : parts_) {
    Collective collective = part.TakeCollective();
    if (request_.grouped && !collective.allocate_output) {
      groups[{collective.type, part.device().index()}].push_back(
          std::move(collective));
    } else {
      flights_.push_back(
          {part.device(), session.Submit(std::move(collective))});
    }
  }
  for (auto& [key, group] : groups) {
    const c10::Device device(key.second < 0 ? at::kCPU : at::kCUDA, key.second);
    flights_.push_back({device, session.SubmitGroup(std::move(group))});
  }
}

bool TensorOperation::Poll() const {
  return std::ranges::all_of(
      flights_, [](const Flight& flight) { return flight.handle.Poll(); });
}

bool TensorOperation::WaitFor(absl::Duration timeout) {
  return std::ranges::all_of(
      flights_, [&](Flight& flight) { return flight.handle.WaitFor(timeout); });
}

const std::vector<at::Tensor>& TensorOperation::Wait() {
  if (!finished_) Finish();
  if (error_) std::rethrow_exception(error_);
  return results_;
}

const std::vector<int64_t>& TensorOperation::received_rows() const {
  return parts_.front().received_rows();
}

void TensorOperation::WaitForParts() {
  if (!submitted_ && parts_.size() == 1 && !request_.grouped &&
      parts_.front().device().is_cpu()) {
    ThrowIfError(communicator_.session().Run(parts_.front().TakeCollective()));
    return;
  }
  if (!submitted_) Submit();
  // All of them, so that a failure leaves no name in flight.
  std::exception_ptr first_error;
  for (Flight& flight : flights_) {
    try {
      WaitOn(flight.device, flight.handle);
    } catch (const CollectiveError&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

at::Tensor TensorOperation::SparseResult(const Item& item) const {
  const Collective& settings = request_.settings;
  const at::ScalarType type = item.tensor.scalar_type();
  // Narrow types are summed in fp32, as they are when dense.
  at::Tensor values = parts_[item.first_part + 1].Result().to(
      c10::promoteTypes(type, at::kFloat));
  values.mul_(settings.prescale);
  at::Tensor sum =
      at::_sparse_coo_tensor_unsafe(parts_[item.first_part].Result().t(),
                                    values, item.tensor.sizes(),
                                    values.options().layout(at::kSparse))
          .coalesce();
  sum._values().mul_(settings.postscale);
  if (settings.reduce == ReduceOp::kAverage) {
    sum._values().div_(std::ssize(parts_[item.first_part].received_rows()));
  }
  return sum.to(type);
}

void TensorOperation::Finish() {
  finished_ = true;
  try {
    WaitForParts();
    const c10::NoGradGuard no_grad;
    std::vector<Outcome> outcomes;
    for (const Item& item : items_) {
      const StagedTensor& part = parts_[item.first_part];
      at::Tensor result =
          item.travels_sparse ? SparseResult(item) : part.Result();
      if (item.tensor.is_sparse() && !item.travels_sparse) {
        result = result.to_sparse(item.tensor.sparse_dim());
      }
      if (request_.in_place) {
        WriteBack(result, item.tensor, request_.settings.name);
        result = item.tensor;
      } else if (differentiable_ && IsDifferentiable(item.tensor)) {
        outcomes.push_back({item.tensor, result, part.received_rows()});
      }
      results_.push_back(std::move(result));
    }
    if (!outcomes.empty()) {
      RecordForBackward(communicator_, request_.settings, outcomes);
    }
  } catch (...) {
    error_ = std::current_exception();
  }
}

}  // namespace halay
