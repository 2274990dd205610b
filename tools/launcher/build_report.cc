#include "tools/launcher/build_report.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "tools/launcher/python_package.h"

namespace halay::launcher {
namespace {

std::string Box(bool ticked, std::string_view name) {
  return absl::StrCat("    [", ticked ? "X" : " ", "] ", name, "\n");
}

}  // namespace

// Scripts search horovodrun's report for boxes such as "[X] PyTorch".
std::string BuildReport() {
  return absl::StrCat("Halay v" HALAY_VERSION ":\n\nAvailable Frameworks:\n",
                      Box(FindPythonPackage().ok(), "PyTorch"),
                      Box(true, "LibTorch"), Box(false, "TensorFlow"),
                      Box(false, "MXNet"), "\nAvailable Controllers:\n",
                      Box(true, "Halay's coordinator"), Box(false, "MPI"),
                      "\nAvailable Tensor Operations:\n",
                      Box(true, "Shared memory"), Box(true, "UCX"),
                      Box(HALAY_WITH_NCCL != 0, "NCCL"), Box(false, "MPI"));
}

}  // namespace halay::launcher
