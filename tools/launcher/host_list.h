// What a host discovery script prints.

#ifndef HALAY_TOOLS_LAUNCHER_HOST_LIST_H_
#define HALAY_TOOLS_LAUNCHER_HOST_LIST_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace halay::launcher {

// Far more than one host can run. A typo must not become a fork bomb.
inline constexpr int kMaxSlots = 4096;

struct HostSlots {
  bool operator==(const HostSlots&) const = default;

  std::string host;  // In lower case, and without brackets.
  int slots = 0;     // From 0 to kMaxSlots.
};

// Takes one host a line: HOST, HOST:SLOTS or HOST slots=SLOTS, where HOST may
// be an IPv6 address in brackets and # begins a comment. A host that is listed
// twice counts once, as in Horovod. The error names the line.
absl::StatusOr<std::vector<HostSlots>> ParseHostList(std::string_view text,
                                                     int default_slots = 1);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOST_LIST_H_
