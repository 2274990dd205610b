// Looks after the folder of checkpoints, which alone outlasts an interruption.

#ifndef HALAY_TOOLS_LAUNCHER_SAGEMAKER_MIRROR_H_
#define HALAY_TOOLS_LAUNCHER_SAGEMAKER_MIRROR_H_

#include <filesystem>
#include <string>
#include <vector>

namespace halay::launcher::sagemaker {

// Each returns lines for the log. A job goes on whatever they say.

// An interruption may cut an upload short. Renames what would then stop the
// worker: a checkpoint without its manifest, or a lone one that lacks a shard.
std::vector<std::string> SetAsideHalfUploads(
    const std::filesystem::path& folder);

// Copies what a resumed run reads of its earlier results.
std::vector<std::string> CopyReports(const std::filesystem::path& from,
                                     const std::filesystem::path& to,
                                     std::filesystem::copy_options options);

}  // namespace halay::launcher::sagemaker

#endif  // HALAY_TOOLS_LAUNCHER_SAGEMAKER_MIRROR_H_
