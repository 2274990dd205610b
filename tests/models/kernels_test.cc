// Each fused kernel against its plain ATen twin.

#include "models/kernels/kernels.h"

#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <tuple>
#include <vector>

#include "tests/models/kernel_checks.h"

namespace halay::models {
namespace {

// Rows and columns: none, one, less than a vector, and ragged past several.
const std::vector<std::vector<int64_t>> kShapes = {{0, 8}, {1, 1},  {1, 7},
                                                   {5, 1}, {3, 16}, {70, 203}};

void ExpectClose(const at::Tensor& actual, const at::Tensor& expected,
                 double tolerance = 2e-5) {
  ASSERT_EQ(actual.sizes(), expected.sizes());
  EXPECT_TRUE(actual.allclose(expected, tolerance, tolerance))
      << "shape " << actual.sizes() << ", off by "
      << actual.sub(expected).abs().max().item<float>();
}

// The parameters are an instruction set, or kGpu, and a number of threads.
constexpr int64_t kGpu = 0;

class KernelsTest
    : public KernelFixture,
      public testing::WithParamInterface<std::tuple<int64_t, int>> {
 protected:
  void SetUp() override {
    const auto [instruction_set, threads] = GetParam();
    at::set_num_threads(threads);
    if (instruction_set == kGpu) return Use(Subject::kGpu);
    hwy::SetSupportedTargetsForTest(instruction_set);
    hwy::GetChosenTarget().Update(instruction_set);
  }

  // Runs `kernel` on both, into an empty destination and into a partial sum.
  template <typename Kernel>
  void ExpectSameSums(at::IntArrayRef shape, const Kernel& kernel) {
    for (const bool accumulate : {false, true}) {
      const at::Tensor actual = accumulate ? Random(shape) : Garbage(shape);
      const at::Tensor expected = actual.clone();
      kernel(fused(), Destination{actual, accumulate});
      kernel(plain_, Destination{expected, accumulate});
      ExpectClose(actual, expected, 1e-4);
    }
  }

  const Kernels& plain_ = PlainKernels();
};

TEST_P(KernelsTest, MultipliesEveryLayout) {
  for (const int64_t rows : {0, 1, 37}) {
    for (const int64_t inner : {0, 1, 50}) {
      for (const int64_t columns : {1, 19}) {
        for (const at::Tensor& left :
             {Random({rows, inner}), Random({inner, rows}).t()}) {
          for (const at::Tensor& right :
               {Random({inner, columns}), Random({columns, inner}).t()}) {
            ExpectSameSums({rows, columns},
                           [&](const Kernels& kernels, const Destination& to) {
                             kernels.Multiply(left, right, to);
                           });
          }
        }
      }
    }
  }
}

TEST_P(KernelsTest, SumsRows) {
  for (const auto& shape : kShapes) {
    const at::Tensor x = Random(shape);
    for (const at::Tensor& factor : {at::Tensor(), Random(shape)}) {
      ExpectSameSums({shape[1]},
                     [&](const Kernels& kernels, const Destination& to) {
                       kernels.SumRows(x, factor, to);
                     });
    }
  }
}

TEST_P(KernelsTest, AddsRowsInTheirOrder) {
  for (const int64_t count : {0, 1, 5000}) {
    const at::Tensor x = Random({count, 203});
    // A few rows are hit a thousand times, some once, and some never.
    const at::Tensor rows = Random({count}).abs().mul(3).to(at::kLong);
    const at::Tensor table = Random({30, 203});
    const at::Tensor expected = table.cpu().clone();
    for (int64_t i = 0; i < count; ++i) {
      expected[rows[i].item<int64_t>()].add_(x[i].cpu());
    }
    fused().AddRows(x, rows, table);
    EXPECT_TRUE(table.cpu().equal(expected)) << count;
  }
}

TEST_P(KernelsTest, GeluHoldsFarIntoItsTails) {
  for (const double reach : {6.0, 300.0}) {
    const at::Tensor x =
        at::linspace(-reach, reach, 41 * 101).view({41, 101}).to(device());
    for (const Activation form : {Activation::kGelu, Activation::kGeluTanh}) {
      const at::Tensor exact = x.to(at::kDouble);
      ExpectClose(fused().Activate(form, x),
                  plain_.Activate(form, exact).to(at::kFloat), 1e-6);
      const at::Tensor actual = x.new_ones(x.sizes());
      const at::Tensor expected = actual.to(at::kDouble);
      fused().ActivateBackward(form, x, actual);
      plain_.ActivateBackward(form, exact, expected);
      ExpectClose(actual, expected.to(at::kFloat), 1e-6);
    }
  }
}

TEST_P(KernelsTest, DropsTheSameElements) {
  for (const auto& shape : kShapes) {
    const at::Tensor x = Random(shape);
    const std::vector<uint64_t> keys = RowKeys(shape[0]);
    at::Tensor placed;
    const Dropout dropout = PlacedDropout(keys, placed);
    EXPECT_TRUE(fused().Drop(dropout, x).equal(plain_.Drop(dropout, x)));
  }
}

TEST_P(KernelsTest, Normalizes) {
  for (const auto& shape : kShapes) {
    const at::Tensor x = Random(shape).add(10);
    const at::Tensor scale = Random({shape[1]});
    const at::Tensor shift = Random({shape[1]});
    const at::Tensor gradient = Random(shape);
    for (const at::Tensor& residual : {Random(shape), at::Tensor()}) {
      const Normalized actual =
          fused().Normalize(x, residual, scale, shift, 1e-2);
      const Normalized expected =
          plain_.Normalize(x, residual, scale, shift, 1e-2);
      ExpectClose(actual.output, expected.output);
      ExpectClose(
          fused().NormalizeBackward(actual.standardized, scale, gradient),
          plain_.NormalizeBackward(expected.standardized, scale, gradient));
    }
  }
}

TEST_P(KernelsTest, Attends) {
  constexpr int64_t kWidth = 36;
  // One token, more than two blocks of queries, and a few.
  const std::vector<int64_t> tokens = {0, 1, 271, 280};
  const std::vector<int64_t> some = {0, 1, 3, 3};  // The last asks nothing.
  const std::vector<uint64_t> keys = RowKeys(tokens.back());
  for (const std::vector<int64_t>& queries : {tokens, some}) {
    for (const double rate : {0.0, 0.2}) {
      // A GPU draws other masks; fused_attention_test.cc checks those.
      if (rate > 0 && !device().is_cpu()) continue;
      const AttentionLayout layout =
          Layout(queries, tokens, 3, {rate, 9, keys});
      const at::Tensor stacked = Random({tokens.back(), 3 * kWidth});
      const QueryKeyValue inputs = Split(stacked, queries.back());
      const Attended attended = fused().Attend(layout, inputs);
      ExpectClose(attended.context, plain_.Attend(layout, inputs).context);

      const at::Tensor gradient = Random({queries.back(), kWidth});
      const QueryKeyValue actual =
          Split(Garbage(stacked.sizes()), queries.back());
      const QueryKeyValue expected =
          Split(Garbage(stacked.sizes()), queries.back());
      fused().AttendBackward(layout, inputs, attended, gradient, actual);
      plain_.AttendBackward(layout, inputs, {}, gradient, expected);
      ExpectClose(actual.query, expected.query);
      ExpectClose(actual.key, expected.key);
      ExpectClose(actual.value, expected.value);
    }
  }
}

// Lengths and widths that end anywhere in a tile of the host's small products.
TEST_P(KernelsTest, AttendsAtEveryLength) {
  if (!device().is_cpu()) GTEST_SKIP() << "fused_attention_test.cc does that";
  std::vector<int64_t> tokens = {0};
  for (int64_t length = 1; length <= 100; ++length) {
    tokens.push_back(tokens.back() + length);
  }
  const AttentionLayout layout = Layout(tokens, tokens, 2);
  for (const int64_t width : {2 * 5, 2 * 32, 2 * 64, 2 * 83}) {
    const at::Tensor stacked = Random({tokens.back(), 3 * width});
    const QueryKeyValue inputs = Split(stacked, tokens.back());
    ExpectClose(fused().Attend(layout, inputs).context,
                plain_.Attend(layout, inputs).context);

    const at::Tensor gradient = Random({tokens.back(), width});
    const at::Tensor actual = Garbage(stacked.sizes());
    const at::Tensor expected = Garbage(stacked.sizes());
    fused().AttendBackward(layout, inputs, {}, gradient,
                           Split(actual, tokens.back()));
    plain_.AttendBackward(layout, inputs, {}, gradient,
                          Split(expected, tokens.back()));
    ExpectClose(actual, expected);
  }
}

TEST_P(KernelsTest, DoesNotHideWhatIsNotANumber) {
  const at::Tensor x = Random({2, 20});
  x[1][3] = kGarbage;
  for (const Activation form : {Activation::kGelu, Activation::kGeluTanh}) {
    EXPECT_TRUE(fused().Activate(form, x).isnan().equal(x.isnan()));
  }
  const std::vector<int64_t> offsets = {0, 2};
  const at::Tensor sound = Random({2, 20});
  EXPECT_TRUE(fused()
                  .Attend(Layout(offsets, offsets, 1), {sound, x, sound})
                  .context.isnan()
                  .all()
                  .item<bool>());
}

// Those of highway_targets.h that this processor has.
std::vector<int64_t> InstructionSets() {
  std::vector<int64_t> sets;
  for (const int64_t set : {HWY_SSE2, HWY_AVX2, HWY_AVX3}) {
    if ((hwy::SupportedTargets() & set) != 0) sets.push_back(set);
  }
  return sets;
}

INSTANTIATE_TEST_SUITE_P(EachProcessor, KernelsTest,
                         testing::Combine(testing::ValuesIn(InstructionSets()),
                                          testing::Values(1, 2)));

INSTANTIATE_TEST_SUITE_P(Gpu, KernelsTest,
                         testing::Values(std::tuple(kGpu, 1)));

// A GPU takes half values four at a time, if their width and address allow.
struct Case {
  int64_t rows;
  int64_t width;
  int64_t offset = 0;
};
constexpr std::array<Case, 6> kCases = {
    {{0, 8}, {1, 1}, {3, 16}, {3, 16, 1}, {70, 203}, {530, 516}}};

// Under mixed precision a kernel gives the exact result, rounded once.
class HalfKernelsTest
    : public KernelFixture,
      public testing::WithParamInterface<std::tuple<Subject, Precision>> {
 protected:
  void SetUp() override {
    const auto [subject, precision] = GetParam();
    Use(subject, {precision, precision});
  }

  at::ScalarType half() const { return ScalarTypeOf(fused().precision()); }
  // The largest relative error of one rounding.
  double rounding() const { return half() == at::kHalf ? 0x1p-11 : 0x1p-8; }

  at::Tensor Input(const Case& of) {
    return Activations({of.offset + (of.rows * of.width)})
        .slice(0, of.offset)
        .view({of.rows, of.width});
  }

  static at::Tensor Exact(const at::Tensor& x) {
    return x.defined() ? x.to(at::kCPU, at::kDouble) : x;
  }

  // `slack` is for the errors of fp32.
  void ExpectRounded(const at::Tensor& actual, at::ScalarType type,
                     const at::Tensor& exact, double slack = 1e-4) const {
    ASSERT_EQ(actual.scalar_type(), type);
    ASSERT_EQ(actual.sizes(), exact.sizes());
    EXPECT_TRUE(Exact(actual).allclose(
        exact, type == at::kFloat ? 1e-5 : 1.01 * rounding(), slack))
        << type << ", shape " << actual.sizes() << ", off by "
        << Exact(actual).sub(exact).abs().max().item<double>();
  }

  // cuBLAS may round a half product before it adds to it.
  double ProductSlack(at::ScalarType type) const {
    return type == at::kFloat || device().is_cpu() ? 1e-4 : 32 * rounding();
  }

  void ExpectProducts(const at::Tensor& left, const at::Tensor& right) {
    const at::Tensor exact = Exact(left.to(half())).mm(Exact(right.to(half())));
    for (const at::ScalarType type : {half(), at::kFloat}) {
      const at::Tensor fresh = Garbage(exact.sizes()).to(type);
      fused().Multiply(left, right, {fresh, false});
      ExpectRounded(fresh, type, exact, ProductSlack(type));
      const at::Tensor sum = Random(exact.sizes()).to(type);
      const at::Tensor expected = Exact(sum).add(exact);
      fused().Multiply(left, right, {sum, true});
      ExpectRounded(sum, type, expected, ProductSlack(type));
    }
  }

  const Kernels& plain_ = PlainKernels();
};

TEST_P(HalfKernelsTest, MultipliesEveryLayoutAndType) {
  for (const int64_t rows : {0, 1, 37}) {
    for (const int64_t inner : {0, 1, 48}) {
      for (const int64_t columns : {1, 19, 64}) {
        ExpectProducts(Activations({rows, inner}),
                       Random({columns, inner}).t());
        ExpectProducts(Activations({rows, inner}), Random({inner, columns}));
        ExpectProducts(Activations({inner, rows}).t(),
                       Activations({inner, columns}));
        ExpectProducts(Random({inner, rows}).t(),
                       Activations({columns, inner}).t());
        ExpectProducts(Random({rows, inner + 3}).slice(1, 3),
                       Random({inner, columns}));
      }
    }
  }
}

TEST_P(HalfKernelsTest, AddsTheBias) {
  for (const int64_t rows : {0, 1, 37}) {
    for (const int64_t outputs : {1, 2, 19, 64}) {
      const at::Tensor weight = Random({outputs, 48});
      const at::Tensor bias = Activations({outputs}).to(at::kFloat);
      for (const at::Tensor& x :
           {Activations({rows, 48}), Random({rows, 48})}) {
        ExpectRounded(fused().Affine(x, weight, bias), x.scalar_type(),
                      Exact(x.to(half()))
                          .mm(Exact(weight.to(half())).t())
                          .add(Exact(bias)),
                      ProductSlack(x.scalar_type()));
      }
    }
  }
}

// In half, a sum of ones stops at 256 or 2048.
TEST_P(HalfKernelsTest, LongSumsLoseNothing) {
  constexpr int64_t kCount = 20001;
  const at::Tensor ones = Activations({kCount, 8}).fill_(1);
  const at::Tensor exact = at::full({8, 8}, kCount, at::kDouble);
  for (const at::ScalarType type : {half(), at::kFloat}) {
    const at::Tensor product = Garbage({8, 8}).to(type);
    fused().Multiply(ones.t(), ones, {product});
    EXPECT_TRUE(product.cpu().equal(exact.to(type))) << type;
    const at::Tensor table = product.new_zeros({1, 8});
    fused().AddRows(ones, ones.new_zeros({kCount}, at::kLong), table);
    EXPECT_TRUE(table[0].cpu().equal(exact[0].to(type))) << type;
  }
}

TEST_P(HalfKernelsTest, SumsRows) {
  for (const Case& each : kCases) {
    const at::Tensor x = Input(each);
    for (const at::Tensor& factor : {at::Tensor(), Input(each)}) {
      for (const bool accumulate : {false, true}) {
        const at::Tensor sum =
            accumulate ? Random({each.width}) : Garbage({each.width});
        const at::Tensor exact = Exact(sum);
        fused().SumRows(x, factor, {sum, accumulate});
        plain_.SumRows(Exact(x), Exact(factor), {exact, accumulate});
        ExpectRounded(sum, at::kFloat, exact, 1e-3);
      }
    }
  }
}

TEST_P(HalfKernelsTest, AddsRows) {
  const at::Tensor x = Activations({100, 203});
  const at::Tensor rows = Random({100}).abs().mul(3).to(at::kLong);
  for (const at::Tensor& table : {Activations({30, 203}), Random({30, 203})}) {
    const at::Tensor exact = Exact(table).index_add_(0, rows.cpu(), Exact(x));
    fused().AddRows(x, rows, table);
    ExpectRounded(table, table.scalar_type(), exact);
  }
}

TEST_P(HalfKernelsTest, Activates) {
  for (const Case& each : kCases) {
    const at::Tensor x = Input(each);
    for (const Activation form : {Activation::kGelu, Activation::kGeluTanh,
                                  Activation::kRelu, Activation::kTanh}) {
      ExpectRounded(fused().Activate(form, x), half(),
                    plain_.Activate(form, Exact(x)));
      const at::Tensor gradient = Input(each);
      const at::Tensor exact = Exact(gradient);
      fused().ActivateBackward(form, x, gradient);
      plain_.ActivateBackward(form, Exact(x), exact);
      ExpectRounded(gradient, half(), exact);
    }
  }
}

TEST_P(HalfKernelsTest, DropsTheElementsThatFp32Drops) {
  for (const Case& each : kCases) {
    const at::Tensor x = Input(each);
    const std::vector<uint64_t> keys = RowKeys(each.rows);
    at::Tensor placed;
    const Dropout dropout = PlacedDropout(keys, placed);
    ExpectRounded(fused().Drop(dropout, x), half(),
                  plain_.Drop(dropout, Exact(x)));
  }
}

TEST_P(HalfKernelsTest, Normalizes) {
  for (const Case& each : kCases) {
    const at::Tensor x = Input(each).add_(10);
    const at::Tensor scale = Random({each.width});
    const at::Tensor shift = Random({each.width});
    const at::Tensor gradient = Input(each);
    for (const at::Tensor& residual : {Input(each), at::Tensor()}) {
      const auto [output, kept] =
          fused().Normalize(x, residual, scale, shift, 1e-2);
      const Normalized exact = plain_.Normalize(
          Exact(x), Exact(residual), Exact(scale), Exact(shift), 1e-2);
      ExpectRounded(output, half(), exact.output);
      ExpectRounded(kept.rows, half(), exact.standardized.rows);
      ExpectRounded(kept.inverse_deviation, at::kFloat,
                    exact.standardized.inverse_deviation);
      ExpectRounded(fused().NormalizeBackward(kept, scale, gradient), half(),
                    plain_.NormalizeBackward(
                        {Exact(kept.rows), Exact(kept.inverse_deviation)},
                        Exact(scale), Exact(gradient)));
    }
  }
}

// The loss scale learns of an overflow in no other way.
TEST_P(HalfKernelsTest, AnOverflowReachesTheWeightsGradients) {
  const auto all_finite = [](const at::Tensor& x) {
    return x.isfinite().all().item<bool>();
  };
  const at::Tensor large = Activations({8, 8}).fill_(300);
  const at::Tensor overflowed = Activations({8, 8});
  fused().Multiply(large, large, {overflowed});
  const bool fits = half() == at::kBFloat16;
  EXPECT_EQ(all_finite(overflowed), fits);

  const at::Tensor scale = Random({8});
  const at::Tensor x = Activations({8, 8});
  const at::Tensor gradient = fused().NormalizeBackward(
      fused().Normalize(x, {}, scale, scale, 1e-5).standardized, scale,
      overflowed);
  fused().ActivateBackward(Activation::kGelu, x, gradient);
  const std::vector<int64_t> offsets = {0, 8};
  const AttentionLayout layout = Layout(offsets, offsets, 1);
  const QueryKeyValue inputs = Split(Activations({8, 24}), 8);
  const at::Tensor d_stacked = Activations({8, 24});
  fused().AttendBackward(layout, inputs, fused().Attend(layout, inputs),
                         gradient, Split(d_stacked, 8));

  const at::Tensor d_weight = Random({24, 8});
  const at::Tensor d_bias = Random({24});
  fused().Multiply(d_stacked.t(), x, {d_weight});
  fused().SumRows(d_stacked, {}, {d_bias});
  EXPECT_EQ(all_finite(d_weight), fits);
  EXPECT_EQ(all_finite(d_bias), fits);
}

const auto kHalves = testing::Values(Precision::kBFloat16, Precision::kFloat16);

INSTANTIATE_TEST_SUITE_P(Host, HalfKernelsTest,
                         testing::Combine(testing::Values(Subject::kHost),
                                          kHalves));
INSTANTIATE_TEST_SUITE_P(Gpu, HalfKernelsTest,
                         testing::Combine(testing::Values(Subject::kGpu,
                                                          Subject::kPlainOnGpu),
                                          kHalves));

TEST(DropoutTest, MasksAreIndependentDraws) {
  constexpr int64_t kSide = 1000;
  constexpr double kRate = 0.1;
  const std::vector<uint64_t> keys = RowKeys(kSide);
  const auto draws = [&](uint64_t site) {
    // With mean 0 and variance 1, if the rate and the scale are right.
    return PlainKernels()
        .Drop({kRate, site, keys}, at::full({kSide, kSide}, 1.0))
        .sub(1)
        .div(std::sqrt(kRate / (1 - kRate)));
  };
  const at::Tensor mask = draws(0);
  const double five_deviations = 5.0 / kSide;
  EXPECT_NEAR(mask.mean().item<double>(), 0, five_deviations);
  for (const at::Tensor& other : {draws(1), mask.roll(1, 0), mask.roll(1, 1),
                                  mask.roll(2, 1), mask.roll(16, 1)}) {
    EXPECT_NEAR(mask.mul(other).mean().item<double>(), 0, five_deviations);
  }
  // A row's total varies as much as that of independent draws.
  EXPECT_NEAR(mask.sum(1).square().mean().item<double>() / kSide, 1, 0.2);
}

}  // namespace
}  // namespace halay::models
