#include "runtime/torch/staging.h"

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/torch/collectives.h"
#include "runtime/torch/error.h"

namespace halay {
namespace {

// A caching allocator hands out memory that earlier work on the same stream may
// still be using. By the time an uneven output is allocated, the caller's
// stream has work that the collective does not wait for; so it comes from an
// idle one.
c10::Storage AllocateOn(std::optional<c10::Stream> stream, int64_t count,
                        at::TensorOptions options) {
  const c10::OptionalStreamGuard guard(stream);
  // Never empty, because the runtime takes null for a failure.
  c10::Storage storage =
      at::empty({std::max<int64_t>(count, 1)}, options).storage();
  // LibTorch's streams come from a pool, so someone else may have this one too.
  if (stream && !stream->query()) stream->synchronize();
  return storage;
}

at::Tensor BytesOf(const at::Tensor& tensor) {
  return tensor.clone(at::MemoryFormat::Contiguous).view(-1).view(at::kByte);
}

}  // namespace

StagedTensor::StagedTensor(Membership& membership, const Collective& settings,
                           std::string name, const at::Tensor& tensor,
                           bool may_overwrite)
    : options_(tensor.options()),
      shape_(tensor.sizes().vec()),
      memory_(std::make_shared<Memory>()) {
  const bool copied = !tensor.is_contiguous() || tensor.is_neg();
  const at::Tensor input =
      copied ? tensor.clone(at::MemoryFormat::Contiguous) : tensor;
  collective_ = CollectiveOn(settings.kind, std::move(name), input);
  CopySettings(settings, collective_);
  collective_.keep_alive = memory_;
  memory_->input = input.storage();

  if (settings.kind == CollectiveKind::kAllreduce ||
      settings.kind == CollectiveKind::kBroadcast) {
    output_ = copied || may_overwrite ? input : at::empty(shape_, options_);
  } else if (shape_.empty()) {
    // It has no rows. The runtime refuses it, and tells the other ranks.
    return;
  } else if (settings.kind == CollectiveKind::kReduceScatter) {
    const auto [place, members] = membership.SeatIn(settings.process_set);
    shape_.front() = SliceOf(shape_.front(), place, members).count;
    output_ = at::empty(shape_, options_);
  } else {
    AllocateOutputLater(membership);
    return;
  }
  collective_.output = output_.data_ptr();
  memory_->output = output_.storage();
}

void StagedTensor::AllocateOutputLater(Membership& membership) {
  std::optional<c10::Stream> stream;
  if (!device().is_cpu()) stream = membership.AllocationStream(device());
  const int64_t row = c10::multiply_integers(shape_.begin() + 1, shape_.end());
  collective_.output = nullptr;
  collective_.allocate_output = [memory = memory_, options = options_, stream,
                                 row](std::span<const int64_t> rows) -> void* {
    try {
      memory->rows.assign(rows.begin(), rows.end());
      memory->output =
          AllocateOn(stream, c10::sum_integers(memory->rows) * row, options);
      return memory->output.mutable_data();
    } catch (const std::exception&) {
      return nullptr;
    }
  };
}

Collective StagedTensor::TakeCollective() { return std::move(collective_); }

at::Tensor StagedTensor::Result() const {
  if (!device().is_cpu()) {
    // The memory may belong to another stream than the one that now reads it.
    const c10::impl::VirtualGuardImpl backend(device().type());
    backend.recordDataPtrOnStream(memory_->output.data_ptr(),
                                  backend.getStream(device()));
  }
  if (output_.defined()) return output_;
  std::vector<int64_t> shape = shape_;
  shape.front() = c10::sum_integers(memory_->rows);
  return TensorOn(memory_->output, options_, 0, shape,
                  c10::contiguous_strides(shape));
}

void CopySettings(const Collective& settings, Collective& collective) {
  collective.reduce = settings.reduce;
  collective.prescale = settings.prescale;
  collective.postscale = settings.postscale;
  collective.root = settings.root;
  collective.process_set = settings.process_set;
  collective.send_rows = settings.send_rows;
  collective.compression =
      ApplicableCompression(collective, settings.compression);
}

at::Tensor TensorOn(const c10::Storage& storage, at::TensorOptions options,
                    int64_t offset, at::IntArrayRef sizes,
                    at::IntArrayRef strides) {
  return at::empty({0}, options).set_(storage, offset, sizes, strides);
}

void WriteBack(const at::Tensor& result, const at::Tensor& tensor,
               const std::string& name) {
  if (result.is_same(tensor)) {
    // So that autograd notices if it had saved the old values.
    if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
    return;
  }
  // An expanded dimension has one slot for all of its elements.
  at::Tensor from = result;
  at::Tensor to = tensor;
  for (int64_t dim = 0; !tensor.is_sparse() && dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) != 0 || tensor.size(dim) < 2) continue;
    from = from.narrow(dim, 0, 1);
    to = to.narrow(dim, 0, 1);
  }
  if (!from.is_same(result) &&
      !BytesOf(from.expand_as(result)).equal(BytesOf(result))) {
    Refuse(name,
           "the tensor is expanded, and so cannot hold a result that varies "
           "along that dimension");
  }
  to.copy_(from);
}

}  // namespace halay
