// A SageMaker job's hyperparameters, whichever client encoded them.

#ifndef HALAY_TOOLS_LAUNCHER_SAGEMAKER_HYPERPARAMETERS_H_
#define HALAY_TOOLS_LAUNCHER_SAGEMAKER_HYPERPARAMETERS_H_

#include <map>
#include <optional>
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

// Removes one, and returns its values with commas between.
std::optional<std::string> Take(const std::string& name,
                                Hyperparameters& given);

// Sets one unless it is given.
void Default(const std::string& name, const std::string& value,
             Hyperparameters& given);

// Whether they name a folder under which the worker finds relative paths.
bool HasPrefix(const Hyperparameters& given);

}  // namespace halay::launcher::sagemaker

#endif  // HALAY_TOOLS_LAUNCHER_SAGEMAKER_HYPERPARAMETERS_H_
