#ifndef HALAY_TESTS_FUZZ_READ_WEIGHTS_H_
#define HALAY_TESTS_FUZZ_READ_WEIGHTS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "models/files/stored_tensor.h"
#include "models/files/weight_reader.h"
#include "tests/fuzz/support.h"

namespace halay::fuzz {

// Lists the weights in `folder`, and reads the small ones: a model asks only
// for the shapes of its config, whatever a file claims.
inline void ReadWeights(const Folder& folder) {
  constexpr int64_t kLargest = 1 << 12;
  Accepts([&] {
    const auto reader = models::WeightReader::Open(folder.path());
    for (const auto& [name, shape] : reader->shapes()) {
      const std::optional<int64_t> count = models::ElementCount(shape);
      Expect(count.has_value(), "a listed tensor has a possible shape");
      if (*count > kLargest) continue;
      std::vector<float> values(*count);
      Accepts([&] { reader->Read(name, values); });
    }
  });
}

}  // namespace halay::fuzz

#endif  // HALAY_TESTS_FUZZ_READ_WEIGHTS_H_
