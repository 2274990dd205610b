// What ranks on other hosts inherit from the launcher.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_SURROUNDINGS_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_SURROUNDINGS_H_

#include "absl/status/statusor.h"
#include "tools/launcher/hosts/message_pipe.h"
#include "tools/launcher/run_options.h"

namespace halay::launcher {

// The working folder and the variables, as a kEnter message.
absl::StatusOr<Message> DescribeSurroundings(const RunOptions& options);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_SURROUNDINGS_H_
