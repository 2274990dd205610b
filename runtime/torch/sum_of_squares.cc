#include "runtime/torch/sum_of_squares.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <vector>

namespace halay {
namespace {

double HostSumOfSquares(const at::Tensor& x) {
  const auto* data = x.const_data_ptr<float>();
  std::vector<double> sums(BlocksOf(x.numel()));
  ForEachBlock(x.numel(), [&](int64_t index, Slice block) {
    sums[index] = BlockSumOfSquares(data + block.offset, block.count);
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

void ForEachBlock(int64_t count,
                  absl::FunctionRef<void(int64_t index, Slice block)> visit) {
  at::parallel_for(0, BlocksOf(count), 16, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t first = index * kBlockElements;
      visit(index, {first, std::min(kBlockElements, count - first)});
    }
  });
}

double BlockSumOfSquares(const float* x, int64_t count) {
  // Separate sums, which the compiler may keep in vector registers.
  constexpr int64_t kLanes = 16;
  constexpr int64_t kPageFloats = 1024;
  std::array<float, kLanes> sums = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    // The processor's own prefetching stops at each page.
    __builtin_prefetch(x + i + kPageFloats);
#pragma GCC unroll 16
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      sums[lane] += x[i + lane] * x[i + lane];
    }
  }
  double total = std::accumulate(sums.begin(), sums.end(), 0.0);
  for (; i < count; ++i) total += x[i] * x[i];
  return total;
}

at::Tensor SumOfSquares(at::TensorList pieces, c10::Device device) {
  if (!device.is_cpu() && !pieces.empty()) {
    return at::stack(at::_foreach_norm(pieces)).to(at::kDouble).square().sum();
  }
  double sum = 0;
  for (const at::Tensor& piece : pieces) sum += HostSumOfSquares(piece);
  return at::full({}, sum, at::device(device).dtype(at::kDouble));
}

}  // namespace halay
