#include "models/kernels/head_attention.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "models/kernels/row_kernels.h"
#include "models/kernels/small_product.h"

namespace halay::models {
namespace {

constexpr int64_t kQueryBlock = 96;
constexpr int64_t kLine = 16;  // Floats in a line of the cache.

// Rows start on lines. Long ones lie an odd number of lines apart, or a column
// would crowd into a few of the cache's sets.
Matrix Scratch(std::vector<float>& memory, int64_t rows, int64_t columns) {
  const int64_t lines = (columns + kLine - 1) / kLine;
  const int64_t stride = kLine * (lines > 4 ? lines | 1 : lines);
  memory.resize(std::max<size_t>(memory.size(), (rows * stride) + kLine));
  void* data = memory.data();
  size_t space = memory.size() * sizeof(float);
  std::align(kLine * sizeof(float), 0, data, space);
  return {.data = static_cast<float*>(data),
          .rows = rows,
          .columns = columns,
          .stride = stride};
}

Matrix CopyOf(const Matrix& matrix, std::vector<float>& memory) {
  const Matrix copy = Scratch(memory, matrix.rows, matrix.columns);
  CopyMatrix(matrix, copy);
  return copy;
}

float ScoreScale(const Head& head) {
  return 1 / std::sqrt(static_cast<float>(head.inputs.key.columns));
}

void DropRow(const Head& head, int64_t query, float* row) {
  if (!head.dropout.active()) return;
  rows::Drop(head.dropout.Row(query, head.index), head.inputs.key.rows, row,
             row);
}

}  // namespace

Matrix HeadAttention::Probabilities(const Head& head,
                                    const Matrix& transposed_keys,
                                    int64_t first) {
  const Matrix& query = head.inputs.query;
  const int64_t count = std::min(kQueryBlock, query.rows - first);
  const Matrix scores = Scratch(probabilities_, count, transposed_keys.columns);
  MultiplySmall(CopyOf(query.Rows(first, count), block_), transposed_keys,
                scores,
                /*accumulate=*/false, ScoreScale(head));
  for (int64_t row = 0; row < count; ++row) {
    rows::Softmax(scores.columns, scores.Row(row));
  }
  return scores;
}

void HeadAttention::Forward(const Head& head, const Matrix& context) {
  const Matrix transposed_keys =
      CopyOf(head.inputs.key.Transposed(), transposed_keys_);
  const Matrix values = CopyOf(head.inputs.value, values_);
  for (int64_t first = 0; first < context.rows; first += kQueryBlock) {
    const Matrix probabilities = Probabilities(head, transposed_keys, first);
    for (int64_t row = 0; row < probabilities.rows; ++row) {
      DropRow(head, first + row, probabilities.Row(row));
    }
    MultiplySmall(probabilities, values,
                  context.Rows(first, probabilities.rows));
  }
}

void HeadAttention::Backward(const Head& head, const Matrix& context_gradient,
                             const HeadMatrices& gradients) {
  const auto& [query, key, value] = head.inputs;
  const Matrix keys = CopyOf(key, keys_);
  const Matrix transposed_keys = CopyOf(keys.Transposed(), transposed_keys_);
  const Matrix transposed_values = CopyOf(value.Transposed(), values_);
  // Runs once even without queries, to zero the other two gradients.
  for (int64_t first = 0; first == 0 || first < query.rows;
       first += kQueryBlock) {
    const Matrix probabilities = Probabilities(head, transposed_keys, first);
    const int64_t count = probabilities.rows;
    const Matrix d_context =
        CopyOf(context_gradient.Rows(first, count), block_);
    const Matrix d_scores = Scratch(score_gradients_, count, key.rows);
    MultiplySmall(d_context, transposed_values, d_scores);
    for (int64_t row = 0; row < count; ++row) {
      DropRow(head, first + row, d_scores.Row(row));
      rows::SoftmaxBackward(key.rows, probabilities.Row(row),
                            d_scores.Row(row));
      DropRow(head, first + row, probabilities.Row(row));
    }
    const bool accumulate = first > 0;
    MultiplySmall(probabilities.Transposed(), d_context, gradients.value,
                  accumulate);
    const Matrix queries = CopyOf(query.Rows(first, count), block_);
    MultiplySmall(d_scores.Transposed(), queries, gradients.key, accumulate,
                  ScoreScale(head));
    MultiplySmall(d_scores, keys, gradients.query.Rows(first, count),
                  /*accumulate=*/false, ScoreScale(head));
  }
}

}  // namespace halay::models
