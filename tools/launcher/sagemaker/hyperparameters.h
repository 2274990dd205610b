// A SageMaker job's hyperparameters, whichever client encoded them.

#ifndef HALAY_TOOLS_LAUNCHER_SAGEMAKER_HYPERPARAMETERS_H_
#define HALAY_TOOLS_LAUNCHER_SAGEMAKER_HYPERPARAMETERS_H_

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace halay::launcher::sagemaker {

// By name, spelled with _. A list has several values, and a map is JSON text.
using Hyperparameters = std::map<std::string, std::vector<std::string>>;

// Takes the contents of hyperparameters.json. Leaves out the platform's own
// keys, and those that are empty, null or None.
absl::StatusOr<Hyperparameters> DecodeHyperparameters(
    const nlohmann::json& file);

// `words` are --NAME VALUE, --NAME=VALUE or, for true, --NAME.
absl::Status Override(std::span<const std::string> words,
                      Hyperparameters& given);

}  // namespace halay::launcher::sagemaker

#endif  // HALAY_TOOLS_LAUNCHER_SAGEMAKER_HYPERPARAMETERS_H_
