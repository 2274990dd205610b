// The hosts of -H and --hostfile.

#ifndef HALAY_TOOLS_LAUNCHER_FIXED_HOSTS_H_
#define HALAY_TOOLS_LAUNCHER_FIXED_HOSTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/launcher/host_list.h"

namespace halay::launcher {

// Neither is ever empty. This host is called kThisHost in them.
absl::StatusOr<std::vector<HostSlots>> ReadListedHosts(const std::string& list,
                                                       int default_slots);
absl::StatusOr<std::vector<HostSlots>> ReadHostFile(const std::string& path,
                                                    int default_slots);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_FIXED_HOSTS_H_
