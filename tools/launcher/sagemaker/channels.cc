#include "tools/launcher/sagemaker/channels.h"

#include <algorithm>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "tools/launcher/setting.h"

namespace halay::launcher::sagemaker {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostNamed = 8;

// Without what other programs leave behind, such as .DS_Store and _SUCCESS.
std::vector<std::string> List(const fs::path& folder, fs::file_type type) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    std::error_code dangling;
    if (name.find_first_of("._") != 0 && entry->status(dangling).type() == type)
      names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

bool BeginsWithWord(std::string_view name, std::string_view word) {
  return absl::StartsWithIgnoreCase(name, word) &&
         (name.size() == word.size() ||
          !absl::ascii_isalpha(name[word.size()]));
}

}  // namespace

std::optional<fs::path> OnlyFile(const fs::path& folder) {
  const std::vector<std::string> files = List(folder, fs::file_type::regular);
  if (files.size() != 1) return std::nullopt;
  return folder / files.front();
}

std::optional<fs::path> FileNamed(const fs::path& folder, Names names) {
  const std::vector<std::string> files = List(folder, fs::file_type::regular);
  for (const char* word : names) {
    const auto fits = [&](const std::string& name) {
      return BeginsWithWord(name, word);
    };
    const auto count = std::ranges::count_if(files, fits);
    // One shard must not pass for the whole.
    if (count > 1) break;
    if (count == 1) return folder / *std::ranges::find_if(files, fits);
  }
  return std::nullopt;
}

std::optional<fs::path> Channels::Folder(Names names) const {
  for (const char* name : names) {
    std::error_code absent;
    if (fs::is_directory(data_ / name, absent)) return data_ / name;
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<fs::path>> Channels::File(Names names) const {
  const std::optional<fs::path> folder = Folder(names);
  if (!folder) return std::nullopt;
  if (std::optional<fs::path> only = OnlyFile(*folder)) return only;
  if (std::optional<fs::path> named = FileNamed(*folder, names)) return named;
  std::vector<std::string> files = List(*folder, fs::file_type::regular);
  const std::string channel = folder->filename();
  if (files.empty())
    return Refuse("the channel '", channel, "' has no file at its top");
  if (files.size() > kMostNamed) {
    files.resize(kMostNamed);
    files.back() = "...";
  }
  return Refuse("the channel '", channel, "' has several files (",
                absl::StrJoin(files, ", "), ")");
}

std::string Channels::Locate(const std::string& path, Names names) const {
  if (path.empty()) return path;
  std::vector<fs::path> folders = {Folder(names).value_or(data_), data_};
  for (const std::string& channel : List(data_, fs::file_type::directory))
    folders.push_back(data_ / channel);
  for (const fs::path& folder : folders) {
    std::error_code absent;
    if (fs::exists(folder / path, absent)) return folder / path;
  }
  return path;
}

}  // namespace halay::launcher::sagemaker
