#include "tools/launcher/python_package.h"

#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tools/launcher/process.h"

namespace halay::launcher {
namespace {

constexpr const char* kShim = "horovod_shim";

}  // namespace

absl::StatusOr<std::string> FindPythonPackage() {
  std::error_code error;
  const std::filesystem::path prefix =
      std::filesystem::path(OwnProgram()).parent_path().parent_path();
  const std::filesystem::path built = prefix / "python";
  if (std::filesystem::is_directory(built / kShim, error))
    return absl::StrCat((built / kShim).string(), ":", built.string());
  const std::filesystem::path installed = prefix / "share" / "halay" / kShim;
  if (std::filesystem::is_directory(installed, error))
    return installed.string();
  return absl::NotFoundError(absl::StrCat("Halay's Python package is not in ",
                                          built.string(),
                                          "; build with HALAY_PYTHON=ON"));
}

absl::StatusOr<std::string> HorovodPythonPath() {
  absl::StatusOr<std::string> path = FindPythonPackage();
  // An empty entry would mean the working directory.
  const char* inherited = std::getenv("PYTHONPATH");
  if (path.ok() && inherited != nullptr && *inherited != '\0') {
    absl::StrAppend(&*path, ":", inherited);
  }
  return path;
}

}  // namespace halay::launcher
