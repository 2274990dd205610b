#include "models/kernels/small_product.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "models/kernels/highway_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "models/kernels/small_product.cc"
#include <hwy/foreach_target.h>  // Compiles this file once a target.
// The rest must follow it.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::models::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

// A tile's sums take three quarters of the registers.
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;

struct Product {
  Matrix left;
  Matrix right;
  Matrix result;
  bool accumulate = false;
  float scale = 1;
};

// `kVectors` wide, of which the last ends with the matrix if `kShort`.
template <int kRows, int kVectors, bool kShort>
void MultiplyTile(const Product& p, int64_t row, int64_t column) {
  const Floats d;
  const int64_t rest = p.result.columns - column - ((kVectors - 1) * kLanes);
  const auto load = [&](const float* from, int v) HWY_ATTR {
    return kShort && v == kVectors - 1 ? hn::LoadN(d, from + (v * kLanes), rest)
                                       : hn::LoadU(d, from + (v * kLanes));
  };
  const int64_t down = p.left.transposed ? 1 : p.left.stride;
  const int64_t along = p.left.transposed ? p.left.stride : 1;
  const float* left = p.left.data + (row * down);
  const float* right = p.right.data + column;

  std::array<std::array<Vector, kVectors>, kRows> sums;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    sums[i / kVectors][i % kVectors] = hn::Zero(d);
  }
  for (int64_t k = 0; k < p.left.columns; ++k) {
    std::array<Vector, kVectors> terms;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      terms[v] = load(right + (k * p.right.stride), v);
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Vector factor = hn::Set(d, left[(r * down) + (k * along)]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::MulAdd(factor, terms[v], sums[r][v]);
      }
    }
  }

  const Matrix result = p.result;
  const Vector scale = hn::Set(d, p.scale);
  const bool accumulate = p.accumulate;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int v = i % kVectors;
    float* to = result.Row(row + (i / kVectors)) + column;
    const Vector sum = hn::MulAdd(sums[i / kVectors][v], scale,
                                  accumulate ? load(to, v) : hn::Zero(d));
    if (kShort && v == kVectors - 1) {
      hn::StoreN(sum, d, to + (v * kLanes), rest);
    } else {
      hn::StoreU(sum, d, to + (v * kLanes));
    }
  }
}

template <int kVectors, bool kShort>
HWY_FLATTEN void MultiplyStrip(const Product& p, int64_t column) {
  int64_t row = 0;
  for (; row + kTileRows <= p.result.rows; row += kTileRows) {
    MultiplyTile<kTileRows, kVectors, kShort>(p, row, column);
  }
  for (; row + 2 <= p.result.rows; row += 2) {
    MultiplyTile<2, kVectors, kShort>(p, row, column);
  }
  if (row < p.result.rows) MultiplyTile<1, kVectors, kShort>(p, row, column);
}

template <int kVectors>
void MultiplyLastStrip(const Product& p, int64_t column) {
  if (p.result.columns - column > (kVectors - 1) * kLanes) {
    MultiplyStrip<kVectors, true>(p, column);
  } else if constexpr (kVectors > 1) {
    MultiplyLastStrip<kVectors - 1>(p, column);
  }
}

void MultiplySmall(const Matrix& left, const Matrix& right,
                   const Matrix& product, bool accumulate, float scale) {
  const Product p = {left, right, product, accumulate, scale};
  constexpr int64_t kWidth = kTileVectors * kLanes;
  int64_t column = 0;
  for (; column + kWidth <= product.columns; column += kWidth) {
    MultiplyStrip<kTileVectors, false>(p, column);
  }
  MultiplyLastStrip<kTileVectors>(p, column);
}

// Four rows and columns at a time.
void CopyTransposed(const Matrix& from, const Matrix& to) {
  const hn::Full128<float> d;
  const int64_t rows = to.rows - (to.rows % 4);
  const int64_t columns = to.columns - (to.columns % 4);
  for (int64_t column = 0; column < to.columns; column += 4) {
    const float* source = from.data + (column * from.stride);
    int64_t row = 0;
    for (; column < columns && row < rows; row += 4) {
      const auto load = [&](int i) HWY_ATTR {
        return hn::LoadU(d, source + (i * from.stride) + row);
      };
      const auto store = [&](int i, auto even, auto odd) HWY_ATTR {
        hn::StoreU(hn::InterleaveLower(d, even, odd), d,
                   to.Row(row + i) + column);
        hn::StoreU(hn::InterleaveUpper(d, even, odd), d,
                   to.Row(row + i + 1) + column);
      };
      const auto first = load(0);
      const auto second = load(1);
      const auto third = load(2);
      const auto fourth = load(3);
      store(0, hn::InterleaveLower(d, first, third),
            hn::InterleaveLower(d, second, fourth));
      store(2, hn::InterleaveUpper(d, first, third),
            hn::InterleaveUpper(d, second, fourth));
    }
    for (; row < to.rows; ++row) {
      for (int64_t i = 0; i < std::min<int64_t>(4, to.columns - column); ++i) {
        to.Row(row)[column + i] = source[(i * from.stride) + row];
      }
    }
  }
}

}  // namespace
}  // namespace halay::models::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::models {

HWY_EXPORT(MultiplySmall);
void MultiplySmall(const Matrix& left, const Matrix& right,
                   const Matrix& product, bool accumulate, float scale) {
  HWY_DYNAMIC_DISPATCH(MultiplySmall)(left, right, product, accumulate, scale);
}

HWY_EXPORT(CopyTransposed);
void CopyMatrix(const Matrix& from, const Matrix& to) {
  if (from.transposed) {
    HWY_DYNAMIC_DISPATCH(CopyTransposed)(from, to);
    return;
  }
  for (int64_t row = 0; row < to.rows; ++row) {
    std::copy_n(from.Row(row), to.columns, to.Row(row));
  }
}

}  // namespace halay::models
#endif  // HWY_ONCE
