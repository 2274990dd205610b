#include "runtime/python/distributed/calls.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <cstddef>
#include <utility>

namespace halay::python {
namespace {

using Op = c10d::ReduceOp;

// The same memory as a type that Halay takes, and unknown to autograd: programs
// change tensors that it has saved, and expect it not to notice.
at::Tensor Plain(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided) return tensor;
  const at::Tensor data = tensor.variable_data();
  return data.is_complex() ? at::view_as_real(data) : data;
}

// For what is moved and not computed with.
at::Tensor Movable(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(tensor.layout() == at::kStrided,
                    "only all_reduce takes a sparse tensor");
  const at::Tensor plain = Plain(tensor);
  return plain.is_floating_point() && plain.element_size() == 1
             ? plain.view(at::kByte)
             : plain;
}

at::Tensor Flat(const at::Tensor& tensor) { return Plain(tensor).reshape(-1); }

Tensors Each(const Tensors& tensors, at::Tensor (*change)(const at::Tensor&)) {
  Tensors changed(tensors.size());
  std::ranges::transform(tensors, changed.begin(), change);
  return changed;
}

// The parts' elements, one after the other.
at::Tensor Joined(const Tensors& parts) { return at::cat(Each(parts, Flat)); }

std::vector<int64_t> CountsOf(const Tensors& parts) {
  std::vector<int64_t> counts(parts.size());
  std::ranges::transform(parts, counts.begin(), &at::Tensor::numel);
  return counts;
}

// Deals out a flat tensor's elements.
void Fill(const Tensors& targets, const at::Tensor& values) {
  const int64_t room = c10::sum_integers(CountsOf(targets));
  TORCH_CHECK(room == values.numel(), values.numel(),
              " elements came, and the output holds ", room);
  int64_t offset = 0;
  for (const at::Tensor& target : targets) {
    target.copy_(values.narrow(0, offset, target.numel()).view(target.sizes()));
    offset += target.numel();
  }
}

void FillEach(const Tensors& targets, const Tensors& values) {
  for (size_t i = 0; i < targets.size(); ++i) Fill({targets[i]}, values[i]);
}

void CheckArrivals(const TensorOperation& operation,
                   const std::vector<int64_t>& expected) {
  const std::vector<int64_t>& came = operation.received_rows();
  for (size_t rank = 0; rank < expected.size(); ++rank) {
    TORCH_CHECK(came[rank] == expected[rank], "rank ", rank, " sent ",
                came[rank], " elements, and the output for it holds ",
                expected[rank]);
  }
}

void CheckAlike(const at::Tensor& one, const at::Tensor& other) {
  TORCH_CHECK_VALUE(one.options().type_equal(other.options()) &&
                        one.device() == other.device(),
                    "the tensors of a call must have one type and device, not ",
                    one.toString(), " on ", one.device(), " and ",
                    other.toString(), " on ", other.device());
}

Call CallOf(Collective settings, Tensors inputs) {
  // A group fuses with nothing else, so timing cannot change NCCL's sums.
  const bool grouped = inputs.size() != 1 || inputs.front().is_cuda();
  return {.request = {.settings = std::move(settings), .grouped = grouped},
          .inputs = std::move(inputs)};
}

bool IsBitwise(const Op& op) {
  return op.op_ == Op::BAND || op.op_ == Op::BOR || op.op_ == Op::BXOR;
}

void CheckReducible(const Tensors& tensors, const Op& op) {
  const bool linear =
      op.op_ == Op::SUM || op.op_ == Op::AVG || op.op_ == Op::PREMUL_SUM;
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK_VALUE(linear || !tensor.is_complex(),
                      "complex numbers can only be summed or averaged");
    TORCH_CHECK_VALUE(
        !IsBitwise(op) || at::isIntegralType(tensor.scalar_type(), true),
        "a bitwise ReduceOp is for integers");
  }
}

ReduceOp ArithmeticOf(const Op& op) {
  switch (op.op_) {
    case Op::SUM:
    case Op::PREMUL_SUM:
      return ReduceOp::kSum;
    case Op::AVG:
      return ReduceOp::kAverage;
    case Op::PRODUCT:
      return ReduceOp::kProduct;
    case Op::MIN:
      return ReduceOp::kMin;
    case Op::MAX:
      return ReduceOp::kMax;
    default:
      TORCH_CHECK_VALUE(false, "this collective does not take that ReduceOp");
  }
}

// Not Halay's prescale, which must be the same on all ranks.
Tensors Premultiplied(Tensors tensors, const Op& op) {
  if (op.op_ != Op::PREMUL_SUM) return tensors;
  const auto* factor =
      dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  TORCH_CHECK_VALUE(factor != nullptr, "PREMUL_SUM needs a factor");
  for (at::Tensor& tensor : tensors) {
    TORCH_CHECK_VALUE(tensor.is_floating_point(),
                      "PREMUL_SUM is for floating-point tensors");
    tensor = factor->tensor_factor.defined()
                 ? tensor * Plain(factor->tensor_factor).reshape({})
                 : tensor * factor->double_factor;
  }
  return tensors;
}

// Of one row for each rank.
at::Tensor FoldBits(const at::Tensor& rows, Op::RedOpType op) {
  at::Tensor folded = rows[0];
  for (int64_t rank = 1; rank < rows.size(0); ++rank) {
    if (op == Op::BAND) folded.bitwise_and_(rows[rank]);
    if (op == Op::BOR) folded.bitwise_or_(rows[rank]);
    if (op == Op::BXOR) folded.bitwise_xor_(rows[rank]);
  }
  return folded;
}

// Sends `sent[r]` to rank r, and puts what that sends in `received[r]`.
Call Exchange(const Tensors& received, const Tensors& sent) {
  const Tensors parts = Each(sent, Movable);
  Call call =
      CallOf({.kind = CollectiveKind::kAllToAll, .send_rows = CountsOf(parts)},
             {Joined(parts)});
  call.deliver = [targets = Each(received, Movable)](TensorOperation& done) {
    CheckArrivals(done, CountsOf(targets));
    Fill(targets, done.Wait().front());
  };
  return call;
}

// Parts that are all empty but one.
Tensors OnlyAt(int64_t place, int size, const at::Tensor& tensor) {
  Tensors parts(size, at::empty({0}, tensor.options()));
  if (place >= 0) parts[place] = tensor;
  return parts;
}

Call WithOutputs(Call call, Tensors outputs) {
  call.outputs = std::move(outputs);
  return call;
}

}  // namespace

void Calls::CheckRoot(int64_t root) const {
  TORCH_CHECK_VALUE(root >= 0 && root < size_, "there is no rank ", root,
                    " in a group of ", size_);
}

void Calls::CheckParts(const Tensors& parts, const at::Tensor& like) const {
  TORCH_CHECK_VALUE(std::ssize(parts) == size_, "the list has ", parts.size(),
                    " tensors for ", size_, " ranks");
  for (const at::Tensor& part : parts) CheckAlike(part, like);
}

void Calls::CheckWholes(const Tensors& wholes, const Tensors& shares) const {
  TORCH_CHECK_VALUE(wholes.size() == shares.size(),
                    "there must be as many outputs as inputs");
  for (size_t i = 0; i < wholes.size(); ++i) {
    CheckAlike(wholes[i], shares[i]);
    TORCH_CHECK_VALUE(wholes[i].numel() == shares[i].numel() * size_,
                      "a tensor of ", wholes[i].numel(), " elements is not ",
                      size_, " times one of ", shares[i].numel());
  }
}

Tensors Calls::Split(const at::Tensor& tensor,
                     const std::vector<int64_t>& splits) const {
  TORCH_CHECK_VALUE(tensor.dim() > 0, "a scalar has no rows to split");
  const at::Tensor data = tensor.variable_data();
  if (!splits.empty()) return data.split_with_sizes(splits);
  TORCH_CHECK_VALUE(data.size(0) % size_ == 0, data.size(0),
                    " rows do not divide among ", size_, " ranks");
  return data.tensor_split(size_);
}

Call Calls::Reduction(const Tensors& inputs, const Op& op,
                      std::function<void(const Tensors&)> take) const {
  for (const at::Tensor& input : inputs) {
    TORCH_CHECK_VALUE(input.layout() == at::kStrided,
                      "only all_reduce takes a sparse tensor, and not with "
                      "a bitwise ReduceOp or PREMUL_SUM");
  }
  Tensors flats = Each(inputs, Flat);
  if (!IsBitwise(op)) {
    Call call =
        CallOf({.kind = CollectiveKind::kAllreduce, .reduce = ArithmeticOf(op)},
               Premultiplied(std::move(flats), op));
    call.deliver = [take = std::move(take)](TensorOperation& done) {
      take(done.Wait());
    };
    return call;
  }
  // These are rare and small, so each rank gets all inputs. As single rows,
  // whose lengths the ranks compare.
  for (at::Tensor& flat : flats) flat = flat.unsqueeze(0);
  Call call =
      CallOf({.kind = CollectiveKind::kUnevenAllGather}, std::move(flats));
  call.deliver = [take = std::move(take),
                  fold = op.op_](TensorOperation& done) {
    Tensors results = done.Wait();
    for (at::Tensor& result : results) result = FoldBits(result, fold);
    take(results);
  };
  return call;
}

Call Calls::Allreduce(const Tensors& tensors, const Op& op) const {
  CheckReducible(tensors, op);
  Tensors plain = Each(tensors, Plain);
  if (IsBitwise(op) || op.op_ == Op::PREMUL_SUM) {
    const auto take = [plain](const Tensors& sums) { FillEach(plain, sums); };
    return WithOutputs(Reduction(plain, op, take), tensors);
  }
  Call call =
      CallOf({.kind = CollectiveKind::kAllreduce, .reduce = ArithmeticOf(op)},
             std::move(plain));
  call.request.in_place = true;
  return WithOutputs(std::move(call), tensors);
}

Call Calls::Reduce(const at::Tensor& tensor, const Op& op, int64_t root) const {
  CheckRoot(root);
  CheckReducible({tensor}, op);
  const auto take = [wanted = rank_ == root,
                     target = Plain(tensor)](const Tensors& sums) {
    if (wanted) Fill({target}, sums.front());
  };
  return WithOutputs(Reduction({tensor}, op, take), {tensor});
}

Call Calls::Broadcast(const at::Tensor& tensor, int64_t root) const {
  CheckRoot(root);
  // Programs broadcast into tensors of another shape, which other backends
  // allow.
  const at::Tensor target = Movable(tensor);
  Call call = CallOf(
      {.kind = CollectiveKind::kBroadcast, .root = static_cast<int>(root)},
      {target.contiguous().view(-1)});
  call.request.in_place = true;
  if (!target.is_contiguous() && rank_ != root) {
    call.deliver = [target](TensorOperation& done) {
      Fill({target}, done.Wait().front());
    };
  }
  return WithOutputs(std::move(call), {tensor});
}

Call Calls::AllGather(const std::vector<Tensors>& parts,
                      const Tensors& inputs) const {
  TORCH_CHECK_VALUE(parts.size() == inputs.size() && !inputs.empty(),
                    "there must be a list of outputs for each input");
  Call call = CallOf({.kind = CollectiveKind::kUnevenAllGather},
                     Each(Each(inputs, Movable), Flat));
  std::vector<Tensors> targets;
  for (size_t i = 0; i < inputs.size(); ++i) {
    CheckParts(parts[i], inputs[i]);
    targets.push_back(Each(parts[i], Movable));
    call.outputs.insert(call.outputs.end(), parts[i].begin(), parts[i].end());
  }
  call.deliver = [targets = std::move(targets)](TensorOperation& done) {
    CheckArrivals(done, CountsOf(targets.front()));
    for (size_t i = 0; i < targets.size(); ++i) {
      Fill(targets[i], done.Wait()[i]);
    }
  };
  return call;
}

Call Calls::AllGatherInto(const Tensors& outputs, const Tensors& inputs) const {
  CheckWholes(outputs, inputs);
  // As single rows, whose lengths the ranks compare.
  Tensors rows = Each(Each(inputs, Movable), Flat);
  for (at::Tensor& row : rows) row = row.unsqueeze(0);
  Call call =
      CallOf({.kind = CollectiveKind::kUnevenAllGather}, std::move(rows));
  call.deliver = [targets = Each(outputs, Movable)](TensorOperation& done) {
    FillEach(targets, Each(done.Wait(), Flat));
  };
  return WithOutputs(std::move(call), outputs);
}

Call Calls::ReduceScatter(const at::Tensor& output, const Tensors& parts,
                          const Op& op) const {
  CheckParts(parts, output);
  CheckReducible(parts, op);
  const std::vector<int64_t> counts = CountsOf(Each(parts, Plain));
  const at::Tensor target = Plain(output);
  TORCH_CHECK_VALUE(target.numel() == counts[rank_], "the output has ",
                    output.numel(), " elements, and this rank's input ",
                    parts[rank_].numel());
  if (!IsBitwise(op) && std::ranges::count(counts, counts.front()) == size_) {
    return WithOutputs(ReduceScatterFrom({target}, {Joined(parts)}, op),
                       {output});
  }
  const auto take = [target, counts, rank = rank_](const Tensors& sums) {
    Fill({target}, sums.front().split_with_sizes(counts)[rank]);
  };
  return WithOutputs(Reduction({Joined(parts)}, op, take), {output});
}

Call Calls::ReduceScatterFrom(const Tensors& outputs, const Tensors& inputs,
                              const Op& op) const {
  CheckWholes(inputs, outputs);
  CheckReducible(inputs, op);
  const Tensors targets = Each(outputs, Plain);
  if (IsBitwise(op)) {
    const auto take = [targets, *this](Tensors sums) {
      for (at::Tensor& sum : sums) sum = sum.tensor_split(size_)[rank_];
      FillEach(targets, sums);
    };
    return WithOutputs(Reduction(inputs, op, take), outputs);
  }
  Call call = CallOf(
      {.kind = CollectiveKind::kReduceScatter, .reduce = ArithmeticOf(op)},
      Premultiplied(Each(inputs, Flat), op));
  call.deliver = [targets](TensorOperation& done) {
    FillEach(targets, done.Wait());
  };
  return WithOutputs(std::move(call), outputs);
}

Call Calls::Gather(const Tensors& parts, const at::Tensor& input,
                   int64_t root) const {
  CheckRoot(root);
  if (rank_ != root) {
    return Exchange(OnlyAt(-1, size_, input), OnlyAt(root, size_, input));
  }
  CheckParts(parts, input);
  return WithOutputs(Exchange(parts, OnlyAt(root, size_, input)), parts);
}

Call Calls::Scatter(const at::Tensor& output, const Tensors& parts,
                    int64_t root) const {
  CheckRoot(root);
  if (rank_ == root) CheckParts(parts, output);
  return WithOutputs(
      Exchange(OnlyAt(root, size_, output),
               rank_ == root ? parts : OnlyAt(-1, size_, output)),
      {output});
}

Call Calls::AllToAll(const Tensors& output_parts,
                     const Tensors& input_parts) const {
  TORCH_CHECK_VALUE(!input_parts.empty(), "the list of inputs is empty");
  CheckParts(input_parts, input_parts.front());
  CheckParts(output_parts, input_parts.front());
  return WithOutputs(Exchange(output_parts, input_parts), output_parts);
}

Call Calls::AllToAllSingle(const at::Tensor& output, const at::Tensor& input,
                           const std::vector<int64_t>& output_splits,
                           const std::vector<int64_t>& input_splits) const {
  return WithOutputs(
      AllToAll(Split(output, output_splits), Split(input, input_splits)),
      {output});
}

}  // namespace halay::python
