// The input is a checkpoint's manifest. One without a checksum gets the right
// one, so that changes reach the code behind it.

#include <nlohmann/json.hpp>
#include <string>

#include "absl/crc/crc32c.h"
#include "models/files/json_file.h"
#include "tests/fuzz/support.h"
#include "worker/checkpoint/manifest.h"

namespace halay::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using worker::Manifest;
  std::string text(Bytes(data, size));
  const bool accepted = Accepts([&] {
    nlohmann::json json = models::ParseJson(text, "input");
    if (json.is_object() && !json.contains("crc32c")) {
      const auto sum = static_cast<uint32_t>(absl::ComputeCrc32c(json.dump()));
      json["crc32c"] = sum;
      text = json.dump();
    }
    text = Manifest::Parse(text, "input").Text();
  });
  Expect(!accepted || Manifest::Parse(text, "output").Text() == text,
         "a manifest survives writing");
  return 0;
}

}  // namespace halay::fuzz
