// Finds the Python package that was built with this launcher.

#ifndef HALAY_TOOLS_LAUNCHER_PYTHON_PACKAGE_H_
#define HALAY_TOOLS_LAUNCHER_PYTHON_PACKAGE_H_

#include <string>

#include "absl/status/statusor.h"

namespace halay::launcher {

// The folder that holds `halay`, and the shim in a folder of its own.
absl::StatusOr<std::string> FindPythonPackage();

// A PYTHONPATH under which `horovod` is the shim, ahead of any installed one.
absl::StatusOr<std::string> HorovodPythonPath();

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_PYTHON_PACKAGE_H_
