// The input is a pytorch_model.bin: a zip file, or a stream of pickles.

#include "tests/fuzz/read_weights.h"
#include "tests/fuzz/support.h"

namespace halay::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Folder folder;
  folder.Add("pytorch_model.bin", Bytes(data, size));
  ReadWeights(folder);
  return 0;
}

}  // namespace halay::fuzz
