// Finds a job's inputs in the folders of its channels.

#ifndef HALAY_TOOLS_LAUNCHER_SAGEMAKER_CHANNELS_H_
#define HALAY_TOOLS_LAUNCHER_SAGEMAKER_CHANNELS_H_

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace halay::launcher::sagemaker {

// What channels and files may be called, the likeliest first.
using Names = std::span<const char* const>;

class Channels {
 public:
  explicit Channels(std::filesystem::path data) : data_(std::move(data)) {}

  // The folder of the first of those channels that the job has.
  std::optional<std::filesystem::path> Folder(Names names) const;

  // Where a relative path lies: in the channel of `names`, in the channel that
  // it begins with, or in any. If in none, returns it as it is.
  std::string Locate(const std::string& path, Names names) const;

 private:
  std::filesystem::path data_;
};

// The names at the top of a folder, without what other programs leave behind,
// such as .DS_Store and _SUCCESS.
std::vector<std::string> List(const std::filesystem::path& folder,
                              std::filesystem::file_type type);

// Those that begin with the first of `words` that any does, as train.tsv.
std::vector<std::string> NamedFor(const std::vector<std::string>& files,
                                  Names words);

}  // namespace halay::launcher::sagemaker

#endif  // HALAY_TOOLS_LAUNCHER_SAGEMAKER_CHANNELS_H_
