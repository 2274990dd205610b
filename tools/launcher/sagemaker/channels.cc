#include "tools/launcher/sagemaker/channels.h"

#include <algorithm>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace halay::launcher::sagemaker {
namespace {

namespace fs = std::filesystem;

bool BeginsWithWord(std::string_view name, std::string_view word) {
  return absl::StartsWithIgnoreCase(name, word) &&
         (name.size() == word.size() ||
          !absl::ascii_isalpha(name[word.size()]));
}

}  // namespace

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

std::vector<std::string> NamedFor(const std::vector<std::string>& files,
                                  Names words) {
  std::vector<std::string> named;
  for (const char* word : words) {
    for (const std::string& file : files) {
      if (BeginsWithWord(file, word)) named.push_back(file);
    }
    if (!named.empty()) break;
  }
  return named;
}

std::optional<fs::path> Channels::Folder(Names names) const {
  for (const char* name : names) {
    std::error_code absent;
    if (fs::is_directory(data_ / name, absent)) return data_ / name;
  }
  return std::nullopt;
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
