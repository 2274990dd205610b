// Chooses the model and the data that a job's channels hold.

#ifndef HALAY_TOOLS_LAUNCHER_SAGEMAKER_INPUTS_H_
#define HALAY_TOOLS_LAUNCHER_SAGEMAKER_INPUTS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tools/launcher/sagemaker/channels.h"
#include "tools/launcher/sagemaker/hyperparameters.h"

namespace halay::launcher::sagemaker {

// Makes `flags` name the inputs of `task` by their paths, and takes do_train
// and do_eval out of them. Adds a remark for each thing that goes unused.
absl::Status FindInputs(const Channels& channels, const std::string& task,
                        Hyperparameters& flags,
                        std::vector<std::string>& remarks);

}  // namespace halay::launcher::sagemaker

#endif  // HALAY_TOOLS_LAUNCHER_SAGEMAKER_INPUTS_H_
