// The input is a DeepSpeed config, which `classify` takes on four ranks.

#include "tests/fuzz/support.h"
#include "worker/cli/command_flags.h"
#include "worker/cli/flags.h"
#include "worker/deepspeed/config.h"
#include "worker/options.h"

namespace halay::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Folder folder;
  worker::Options options;
  worker::Flags flags;
  DeclareClassify(flags, options);
  options.model_name = options.train_file = options.output_dir = "unread";
  options.deepspeed_config = folder.Add("config.json", Bytes(data, size));
  Accepts([&] {
    ApplyDeepSpeedConfig(flags, /*ranks=*/4, options);
    CheckClassify(options);
  });
  return 0;
}

}  // namespace halay::fuzz
