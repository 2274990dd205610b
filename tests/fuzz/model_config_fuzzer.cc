// The input is a model's config.json.

#include "models/config.h"
#include "tests/fuzz/support.h"

namespace halay::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Folder folder;
  folder.Add("config.json", Bytes(data, size));
  models::ModelConfig config;
  if (!Accepts([&] { config = models::ReadConfig(folder.path()); })) return 0;
  models::WriteConfig(config, models::Head::kSpan, folder.path());
  Expect(Accepts([&] { models::ReadConfig(folder.path()); }),
         "a saved config can be read");
  return 0;
}

}  // namespace halay::fuzz
