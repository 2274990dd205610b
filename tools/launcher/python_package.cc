#include "tools/launcher/python_package.h"

#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace halay::launcher {
namespace {

constexpr const char* kShim = "horovod_shim";

}  // namespace

absl::StatusOr<std::string> FindPythonPackage() {
  std::error_code error;
  const std::filesystem::path folder =
      std::filesystem::read_symlink("/proc/self/exe", error)
          .parent_path()
          .parent_path() /
      "python";
  if (error || !std::filesystem::is_directory(folder / kShim, error)) {
    return absl::NotFoundError(absl::StrCat("Halay's Python package is not in ",
                                            folder.string(),
                                            "; build with HALAY_PYTHON=ON"));
  }
  return folder.string();
}

absl::StatusOr<std::string> HorovodPythonPath() {
  const absl::StatusOr<std::string> folder = FindPythonPackage();
  if (!folder.ok()) return folder.status();
  std::string path = absl::StrCat(*folder, "/", kShim, ":", *folder);
  // An empty entry would mean the working directory.
  const char* inherited = std::getenv("PYTHONPATH");
  if (inherited != nullptr && *inherited != '\0') {
    absl::StrAppend(&path, ":", inherited);
  }
  return path;
}

}  // namespace halay::launcher
