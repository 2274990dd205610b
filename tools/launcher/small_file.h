// Reads a file that a person wrote.

#ifndef HALAY_TOOLS_LAUNCHER_SMALL_FILE_H_
#define HALAY_TOOLS_LAUNCHER_SMALL_FILE_H_

#include <string>

#include "absl/status/statusor.h"

namespace halay::launcher {

// Refuses one of more than 1 MiB. It may be a pipe, as from <(COMMAND).
absl::StatusOr<std::string> ReadSmallFile(const std::string& path);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_SMALL_FILE_H_
