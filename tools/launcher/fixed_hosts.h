// The hosts of -H and --hostfile, which must all be this one.

#ifndef HALAY_TOOLS_LAUNCHER_FIXED_HOSTS_H_
#define HALAY_TOOLS_LAUNCHER_FIXED_HOSTS_H_

#include <string>

#include "absl/status/statusor.h"

namespace halay::launcher {

// Both return the slots in all. A host that is listed twice has the sum.

// `list` is HOST:SLOTS,HOST:SLOTS...
absl::StatusOr<int> CountListedSlots(const std::string& list,
                                     int default_slots);
absl::StatusOr<int> CountSlotsInFile(const std::string& path,
                                     int default_slots);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_FIXED_HOSTS_H_
