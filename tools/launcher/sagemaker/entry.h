// `halay sagemaker`: one host's part in a SageMaker training job.

#ifndef HALAY_TOOLS_LAUNCHER_SAGEMAKER_ENTRY_H_
#define HALAY_TOOLS_LAUNCHER_SAGEMAKER_ENTRY_H_

#include <span>
#include <string>

namespace halay::launcher::sagemaker {

// Takes the words after `halay sagemaker`, and returns the exit code.
int RunEntry(std::span<const std::string> words);

}  // namespace halay::launcher::sagemaker

#endif  // HALAY_TOOLS_LAUNCHER_SAGEMAKER_ENTRY_H_
