// The instruction sets that the kernels are compiled for. Comes before Highway.

#ifndef HALAY_MODELS_KERNELS_HIGHWAY_TARGETS_H_
#define HALAY_MODELS_KERNELS_HIGHWAY_TARGETS_H_

// These add nothing for fp32 over SSE2, AVX2 and AVX3.
#define HWY_DISABLED_TARGETS                                           \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | \
   HWY_AVX10_2)

#endif  // HALAY_MODELS_KERNELS_HIGHWAY_TARGETS_H_
