// Products of matrices that fit the cache, such as an attention head's.

#ifndef HALAY_MODELS_KERNELS_SMALL_PRODUCT_H_
#define HALAY_MODELS_KERNELS_SMALL_PRODUCT_H_

#include "models/kernels/matrix.h"

namespace halay::models {

// As MultiplyMatrices, on this thread, and `right` may not be transposed. It
// reads the factors where they lie: a library would first rearrange them, which
// takes as long as so small a product.
void MultiplySmall(const Matrix& left, const Matrix& right,
                   const Matrix& product, bool accumulate = false,
                   float scale = 1);

// `to` may not be transposed.
void CopyMatrix(const Matrix& from, const Matrix& to);

}  // namespace halay::models

#endif  // HALAY_MODELS_KERNELS_SMALL_PRODUCT_H_
