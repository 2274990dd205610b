// What `halay run --check-build` prints.

#ifndef HALAY_TOOLS_LAUNCHER_BUILD_REPORT_H_
#define HALAY_TOOLS_LAUNCHER_BUILD_REPORT_H_

#include <string>

namespace halay::launcher {

std::string BuildReport();

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_BUILD_REPORT_H_
