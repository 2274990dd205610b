// Runs a program that answers a question and exits.

#ifndef HALAY_TOOLS_LAUNCHER_BRIEF_RUN_H_
#define HALAY_TOOLS_LAUNCHER_BRIEF_RUN_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace halay::launcher {

// Returns its stdout. If it fails, the error has the last line of its stderr.
// Blocks, for 30 seconds at most. NotFound if there is no such program.
absl::StatusOr<std::string> RunBriefly(
    const std::vector<std::string>& arguments);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_BRIEF_RUN_H_
