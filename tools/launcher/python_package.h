// Finds the Python package that was built with this launcher.

#ifndef HALAY_TOOLS_LAUNCHER_PYTHON_PACKAGE_H_
#define HALAY_TOOLS_LAUNCHER_PYTHON_PACKAGE_H_

#include <string>

#include "absl/status/statusor.h"

namespace halay::launcher {

// What PYTHONPATH needs for the shim. In a build folder that is two entries,
// since Python would not find `halay` either.
absl::StatusOr<std::string> FindPythonPackage();

// A PYTHONPATH under which `horovod` is the shim, ahead of any installed one.
absl::StatusOr<std::string> HorovodPythonPath();

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_PYTHON_PACKAGE_H_
