// Runs a program that answers a question and exits.

#ifndef HALAY_TOOLS_LAUNCHER_BRIEF_RUN_H_
#define HALAY_TOOLS_LAUNCHER_BRIEF_RUN_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {

struct BriefRun {
  std::string out;
  Ending ending;  // Its cause is the last line of stderr, or else of stdout.
};

// Blocks, for 30 seconds at most. NotFound if there is no such program.
absl::StatusOr<BriefRun> RunBriefly(const std::vector<std::string>& arguments);

// The stdout of such a run. If the program fails, the error says how.
absl::StatusOr<std::string> AnswerOf(const std::vector<std::string>& arguments);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_BRIEF_RUN_H_
