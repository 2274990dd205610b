// Finds a job's inputs in the folders of its channels.

#ifndef HALAY_TOOLS_LAUNCHER_SAGEMAKER_CHANNELS_H_
#define HALAY_TOOLS_LAUNCHER_SAGEMAKER_CHANNELS_H_

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace halay::launcher::sagemaker {

// What channels and files may be called, the likeliest first.
using Names = std::span<const char* const>;

class Channels {
 public:
  explicit Channels(std::filesystem::path data) : data_(std::move(data)) {}

  // The folder of the first of those channels that the job has.
  std::optional<std::filesystem::path> Folder(Names names) const;

  // That channel's only file, or else its file with such a name, as in
  // train.tsv. Nothing if there is no such channel.
  absl::StatusOr<std::optional<std::filesystem::path>> File(Names names) const;

  // Where a relative path lies: in the channel of `names`, in the channel that
  // it begins with, or in any. If in none, returns it as it is.
  std::string Locate(const std::string& path, Names names) const;

 private:
  std::filesystem::path data_;
};

std::optional<std::filesystem::path> OnlyFile(
    const std::filesystem::path& folder);

// The only file in `folder` whose name begins with one of those words.
std::optional<std::filesystem::path> FileNamed(
    const std::filesystem::path& folder, Names names);

}  // namespace halay::launcher::sagemaker

#endif  // HALAY_TOOLS_LAUNCHER_SAGEMAKER_CHANNELS_H_
