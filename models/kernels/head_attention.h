// Attention for one head of one sequence, on the host.

#ifndef HALAY_MODELS_KERNELS_HEAD_ATTENTION_H_
#define HALAY_MODELS_KERNELS_HEAD_ATTENTION_H_

#include <cstdint>
#include <vector>

#include "models/kernels/dropout.h"
#include "models/kernels/matrix.h"

namespace halay::models {

struct HeadMatrices {
  Matrix query;
  Matrix key;
  Matrix value;
};

struct Head {
  HeadMatrices inputs;
  Dropout dropout;  // Keyed by this sequence's query rows.
  int64_t index = 0;
};

// Takes the queries a block at a time, so that the scores stay in cache. Holds
// that scratch memory, and so serves one thread.
class HeadAttention {
 public:
  void Forward(const Head& head, const Matrix& context);
  void Backward(const Head& head, const Matrix& context_gradient,
                const HeadMatrices& gradients);

 private:
  // For the block of queries that starts at `first`.
  Matrix Probabilities(const Head& head, const Matrix& transposed_keys,
                       int64_t first);

  std::vector<float> probabilities_;
  std::vector<float> score_gradients_;
  // Compact copies of the factors that products read many times.
  std::vector<float> transposed_keys_;
  std::vector<float> keys_;
  std::vector<float> values_;
  std::vector<float> block_;
};

}  // namespace halay::models

#endif  // HALAY_MODELS_KERNELS_HEAD_ATTENTION_H_
