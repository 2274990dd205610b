// The input is what a host discovery script prints.

#include <string>

#include "absl/strings/str_cat.h"
#include "tests/fuzz/support.h"
#include "tools/launcher/host_list.h"

namespace halay::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto hosts = launcher::ParseHostList(Bytes(data, size));
  if (!hosts.ok()) return 0;
  std::string text;
  for (const auto& [host, slots] : *hosts) {
    Expect(slots >= 0 && slots <= launcher::kMaxSlots, "slots are in range");
    absl::StrAppend(&text, "[", host, "]:", slots, "\n");
  }
  Expect(launcher::ParseHostList(text) == hosts, "a list survives printing");
  return 0;
}

}  // namespace halay::fuzz
