// The options of a launcher that starts one node's share of a job.

#ifndef HALAY_TOOLS_LAUNCHER_NODE_OPTIONS_H_
#define HALAY_TOOLS_LAUNCHER_NODE_OPTIONS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tools/launcher/option_table.h"
#include "tools/launcher/setting.h"

namespace halay::launcher {

// What Kubeflow's Trainer has set, if anything.
std::vector<Setting> ReadKubeflowEnvironment();

// Fills in `node` and `ranks` from the node's options, if any were given.
absl::Status FinishNode(Draft& draft);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_NODE_OPTIONS_H_
