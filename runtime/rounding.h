// Whole-number arithmetic. `count` is not negative, and `unit` is positive.

#ifndef HALAY_RUNTIME_ROUNDING_H_
#define HALAY_RUNTIME_ROUNDING_H_

#include <cstdint>

namespace halay {

constexpr int64_t DivideUp(int64_t count, int64_t unit) {
  return (count + unit - 1) / unit;
}

constexpr int64_t RoundUp(int64_t count, int64_t unit) {
  return DivideUp(count, unit) * unit;
}

}  // namespace halay

#endif  // HALAY_RUNTIME_ROUNDING_H_
