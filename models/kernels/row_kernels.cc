#include "models/kernels/row_kernels.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>

#include "models/kernels/highway_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "models/kernels/row_kernels.cc"
#include <hwy/foreach_target.h>  // Compiles this file once a target.
// The rest must follow it.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::models::rows::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;

HWY_INLINE Vector All(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float Total(Vector v) { return hn::ReduceSum(Floats(), v); }

// One vector's worth of a row. The last may be short: there, loads pad and
// stores stop at the end.
template <bool kShort>
struct Part {
  HWY_INLINE Vector Load(const float* row, float padding = 0) const {
    return kShort ? hn::LoadNOr(All(padding), Floats(), row + offset, count)
                  : hn::LoadU(Floats(), row + offset);
  }
  HWY_INLINE void Store(Vector v, float* row) const {
    if constexpr (kShort) {
      hn::StoreN(v, Floats(), row + offset, count);
    } else {
      hn::StoreU(v, Floats(), row + offset);
    }
  }

  size_t offset;
  size_t count;
};

template <typename Body>
HWY_INLINE void ForEachPart(size_t count, const Body& body) {
  const size_t lanes = hn::Lanes(Floats());
  size_t offset = 0;
  for (; offset + lanes <= count; offset += lanes) {
    body(Part<false>{.offset = offset, .count = lanes});
  }
  if (offset < count) {
    body(Part<true>{.offset = offset, .count = count - offset});
  }
}

// exp(x) for x <= 0. Exactly 0 where it is far below the rounding error of what
// it joins, which keeps slow subnormal numbers out of the products after it.
HWY_INLINE Vector Decay(Vector x) {
  const Vector floor = All(-60);
  const auto ordinary = hn::Ge(x, floor);
  // Highway's Exp would turn a NaN into 0, and hide that a run has diverged.
  return hn::IfThenElse(ordinary,
                        hn::Exp(Floats(), hn::IfThenElse(ordinary, x, floor)),
                        hn::IfThenZeroElse(hn::Lt(x, floor), x));
}

// GELU is x * gate(x).
struct Gate {
  Vector value;
  Vector slope;
};

// The normal distribution function, by Abramowitz and Stegun's formula 7.1.26.
// Its error is below 1e-7.
HWY_INLINE Gate NormalGate(Vector x) {
  constexpr float kRootHalf = std::numbers::sqrt2_v<float> / 2;
  const Vector t = hn::Div(
      All(1), hn::MulAdd(hn::Abs(x), All(0.3275911F * kRootHalf), All(1)));
  Vector series = hn::MulAdd(t, All(1.061405429F), All(-1.453152027F));
  series = hn::MulAdd(t, series, All(1.421413741F));
  series = hn::MulAdd(t, series, All(-0.284496736F));
  series = hn::MulAdd(t, series, All(0.254829592F));
  const Vector bell = Decay(hn::Mul(hn::Mul(x, x), All(-0.5F)));
  const Vector tail = hn::Mul(hn::Mul(t, series), hn::Mul(bell, All(0.5F)));
  return {.value = hn::IfNegativeThenElse(x, tail, hn::Sub(All(1), tail)),
          .slope = hn::Mul(bell,
                           All(std::numbers::inv_sqrtpi_v<float> * kRootHalf))};
}

// (1 + tanh(u)) / 2, which is the logistic function of 2u.
HWY_INLINE Gate TanhGate(Vector x) {
  constexpr float kLinear =
      2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  constexpr float kCubic = 0.044715F * kLinear;
  const Vector square = hn::Mul(x, x);
  const Vector decay = Decay(hn::Neg(
      hn::Mul(hn::Abs(x), hn::MulAdd(square, All(kCubic), All(kLinear)))));
  const Vector high = hn::Div(All(1), hn::Add(All(1), decay));
  const Vector low = hn::Mul(decay, high);
  return {.value = hn::IfNegativeThenElse(x, low, high),
          .slope = hn::Mul(hn::Mul(low, high),
                           hn::MulAdd(square, All(3 * kCubic), All(kLinear)))};
}

HWY_INLINE Gate GateOf(Activation form, Vector x) {
  return form == Activation::kGelu ? NormalGate(x) : TanhGate(x);
}

void Accumulate(size_t count, const float* x, const float* factor, float* sum) {
  ForEachPart(count, [&](auto part) HWY_ATTR {
    const Vector by = factor == nullptr ? All(1) : part.Load(factor);
    part.Store(hn::MulAdd(part.Load(x), by, part.Load(sum)), sum);
  });
}

HWY_FLATTEN void Gelu(Activation form, size_t count, const float* x, float* y) {
  ForEachPart(count, [&](auto part) HWY_ATTR {
    const Vector v = part.Load(x);
    part.Store(hn::Mul(v, GateOf(form, v).value), y);
  });
}

HWY_FLATTEN void GeluBackward(Activation form, size_t count, const float* x,
                              float* gradient) {
  ForEachPart(count, [&](auto part) HWY_ATTR {
    const Vector v = part.Load(x);
    const Gate gate = GateOf(form, v);
    part.Store(
        hn::Mul(part.Load(gradient), hn::MulAdd(v, gate.slope, gate.value)),
        gradient);
  });
}

void Drop(RowMask mask, size_t count, const float* x, float* y) {
  const auto word = [](uint64_t value) HWY_ATTR {
    return hn::Set(Words(), static_cast<uint32_t>(value));
  };
  const auto first = hn::Add(
      hn::Mul(hn::Iota(Words(), 0), word(RowMask::kStride)), word(mask.key));
  ForEachPart(count, [&](auto part) HWY_ATTR {
    auto bits = hn::Add(first, word(part.offset * RowMask::kStride));
    bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)),
                   word(RowMask::kFirstMultiplier));
    bits =
        hn::Add(hn::Xor(bits, hn::ShiftRight<15>(bits)), word(mask.key >> 32U));
    bits = hn::Mul(bits, word(RowMask::kSecondMultiplier));
    bits = hn::Xor(bits, hn::ShiftRight<15>(bits));
    const auto dropped =
        hn::RebindMask(Floats(), hn::Lt(bits, word(mask.threshold)));
    part.Store(
        hn::IfThenZeroElse(dropped, hn::Mul(part.Load(x), All(mask.scale))), y);
  });
}

float Standardize(size_t count, const float* x, const float* residual,
                  float epsilon, float* standardized) {
  Vector sum = All(0);
  ForEachPart(count, [&](auto part) HWY_ATTR {
    Vector v = part.Load(x);
    if (residual != nullptr) v = hn::Add(v, part.Load(residual));
    sum = hn::Add(sum, v);
    part.Store(v, standardized);
  });
  const float mean = Total(sum) / static_cast<float>(count);
  Vector squares = All(0);
  ForEachPart(count, [&](auto part) HWY_ATTR {
    const Vector centred = hn::Sub(part.Load(standardized, mean), All(mean));
    squares = hn::MulAdd(centred, centred, squares);
  });
  const float inverse_deviation =
      1 / std::sqrt((Total(squares) / static_cast<float>(count)) + epsilon);
  ForEachPart(count, [&](auto part) HWY_ATTR {
    part.Store(hn::Mul(hn::Sub(part.Load(standardized), All(mean)),
                       All(inverse_deviation)),
               standardized);
  });
  return inverse_deviation;
}

void ScaleAndShift(size_t count, const float* x, const float* scale,
                   const float* shift, float* y) {
  ForEachPart(count, [&](auto part) HWY_ATTR {
    part.Store(hn::MulAdd(part.Load(x), part.Load(scale), part.Load(shift)), y);
  });
}

void NormalizeBackward(size_t count, const float* standardized,
                       float inverse_deviation, const float* scale,
                       const float* gradient, float* input_gradient) {
  Vector sum = All(0);
  Vector dot = All(0);
  ForEachPart(count, [&](auto part) HWY_ATTR {
    const Vector scaled = hn::Mul(part.Load(gradient), part.Load(scale));
    sum = hn::Add(sum, scaled);
    dot = hn::MulAdd(scaled, part.Load(standardized), dot);
  });
  const Vector mean = All(Total(sum) / static_cast<float>(count));
  const Vector projection = All(Total(dot) / static_cast<float>(count));
  ForEachPart(count, [&](auto part) HWY_ATTR {
    const Vector centred =
        hn::MulSub(part.Load(gradient), part.Load(scale), mean);
    part.Store(
        hn::Mul(hn::NegMulAdd(part.Load(standardized), projection, centred),
                All(inverse_deviation)),
        input_gradient);
  });
}

HWY_FLATTEN void Softmax(size_t count, float* scores) {
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  Vector largest = All(kNever);
  ForEachPart(count, [&](auto part) HWY_ATTR {
    largest = hn::Max(largest, part.Load(scores, kNever));
  });
  largest = hn::MaxOfLanes(Floats(), largest);
  Vector sum = All(0);
  ForEachPart(count, [&](auto part) HWY_ATTR {
    const Vector weight = Decay(hn::Sub(part.Load(scores, kNever), largest));
    sum = hn::Add(sum, weight);
    part.Store(weight, scores);
  });
  const Vector share = All(1 / Total(sum));
  ForEachPart(count, [&](auto part) HWY_ATTR {
    part.Store(hn::Mul(part.Load(scores), share), scores);
  });
}

void SoftmaxBackward(size_t count, const float* probabilities,
                     float* gradient) {
  Vector dot = All(0);
  ForEachPart(count, [&](auto part) HWY_ATTR {
    dot = hn::MulAdd(part.Load(probabilities), part.Load(gradient), dot);
  });
  const Vector expected = All(Total(dot));
  ForEachPart(count, [&](auto part) HWY_ATTR {
    part.Store(hn::Mul(part.Load(probabilities),
                       hn::Sub(part.Load(gradient), expected)),
               gradient);
  });
}

}  // namespace
}  // namespace halay::models::rows::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::models::rows {

HWY_EXPORT(Accumulate);
void Accumulate(size_t count, const float* x, const float* factor, float* sum) {
  HWY_DYNAMIC_DISPATCH(Accumulate)(count, x, factor, sum);
}

HWY_EXPORT(Gelu);
void Gelu(Activation form, size_t count, const float* x, float* y) {
  HWY_DYNAMIC_DISPATCH(Gelu)(form, count, x, y);
}

HWY_EXPORT(GeluBackward);
void GeluBackward(Activation form, size_t count, const float* x,
                  float* gradient) {
  HWY_DYNAMIC_DISPATCH(GeluBackward)(form, count, x, gradient);
}

HWY_EXPORT(Drop);
void Drop(const RowMask& mask, size_t count, const float* x, float* y) {
  HWY_DYNAMIC_DISPATCH(Drop)(mask, count, x, y);
}

HWY_EXPORT(Standardize);
float Standardize(size_t count, const float* x, const float* residual,
                  float epsilon, float* standardized) {
  return HWY_DYNAMIC_DISPATCH(Standardize)(count, x, residual, epsilon,
                                           standardized);
}

HWY_EXPORT(ScaleAndShift);
void ScaleAndShift(size_t count, const float* x, const float* scale,
                   const float* shift, float* y) {
  HWY_DYNAMIC_DISPATCH(ScaleAndShift)(count, x, scale, shift, y);
}

HWY_EXPORT(NormalizeBackward);
void NormalizeBackward(size_t count, const float* standardized,
                       float inverse_deviation, const float* scale,
                       const float* gradient, float* input_gradient) {
  HWY_DYNAMIC_DISPATCH(NormalizeBackward)
  (count, standardized, inverse_deviation, scale, gradient, input_gradient);
}

HWY_EXPORT(Softmax);
void Softmax(size_t count, float* scores) {
  HWY_DYNAMIC_DISPATCH(Softmax)(count, scores);
}

HWY_EXPORT(SoftmaxBackward);
void SoftmaxBackward(size_t count, const float* probabilities,
                     float* gradient) {
  HWY_DYNAMIC_DISPATCH(SoftmaxBackward)(count, probabilities, gradient);
}

}  // namespace halay::models::rows
#endif  // HWY_ONCE
