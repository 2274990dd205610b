// What SageMaker tells a container, under /opt/ml/input/config.

#ifndef HALAY_TOOLS_LAUNCHER_SAGEMAKER_PLATFORM_H_
#define HALAY_TOOLS_LAUNCHER_SAGEMAKER_PLATFORM_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/launcher/sagemaker/hyperparameters.h"

namespace halay::launcher::sagemaker {

struct Platform {
  const std::string& host() const { return hosts[index]; }

  std::filesystem::path root;
  std::vector<std::string> hosts;  // algo-2 comes before algo-10.
  size_t index = 0;                // Of this one.
  std::string interface;           // May be empty.
  Hyperparameters hyperparameters;
};

// Also refuses a channel that does not give each host all of its files.
absl::StatusOr<Platform> ReadPlatform(const std::filesystem::path& root);

}  // namespace halay::launcher::sagemaker

#endif  // HALAY_TOOLS_LAUNCHER_SAGEMAKER_PLATFORM_H_
