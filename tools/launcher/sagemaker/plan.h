// Turns what SageMaker gives a host into a command for the launcher.

#ifndef HALAY_TOOLS_LAUNCHER_SAGEMAKER_PLAN_H_
#define HALAY_TOOLS_LAUNCHER_SAGEMAKER_PLAN_H_

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/launcher/sagemaker/platform.h"

namespace halay::launcher::sagemaker {

struct Plan {
  std::vector<std::string> options;  // Of `halay run`.
  std::vector<std::string> command;
  std::filesystem::path results;
  // Only if that folder outlasts an interruption.
  std::optional<std::filesystem::path> checkpoints;
  // A DeepSpeed config that came as a hyperparameter, and the file that
  // `command` expects it in.
  std::string config;
  std::filesystem::path config_file;
  std::vector<std::string> remarks;
};

// Reads the SM_ variables and looks into the channels. Writes nothing.
absl::StatusOr<Plan> MakePlan(const Platform& platform);

}  // namespace halay::launcher::sagemaker

#endif  // HALAY_TOOLS_LAUNCHER_SAGEMAKER_PLAN_H_
