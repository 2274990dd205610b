// The input is a model.safetensors. One that starts at the header's "{" gets
// the length of its first line put in front, so that the header can grow.

#include <algorithm>
#include <string>
#include <string_view>

#include "tests/fuzz/read_weights.h"
#include "tests/fuzz/support.h"

namespace halay::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string file(Bytes(data, size));
  if (file.starts_with('{')) {
    const uint64_t length = std::min(file.find('\n'), size - 1) + 1;
    file.insert(0, reinterpret_cast<const char*>(&length), sizeof(length));
  }
  const Folder folder;
  folder.Add("model.safetensors", file);
  ReadWeights(folder);
  return 0;
}

}  // namespace halay::fuzz
