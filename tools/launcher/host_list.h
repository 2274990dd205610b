// What a host discovery script prints, and what a host file holds.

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

// What a host that is listed twice has. Horovod differs by source likewise.
enum class Repeats { kCountOnce, kAdd };

// Takes one host a line: HOST, HOST:SLOTS or HOST slots=SLOTS, where HOST may
// be an IPv6 address in brackets and # begins a comment. The error names the
// line, and calls it a `unit`.
absl::StatusOr<std::vector<HostSlots>> ParseHostList(
    std::string_view text, int default_slots = 1,
    Repeats repeats = Repeats::kCountOnce, std::string_view unit = "line");

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOST_LIST_H_
