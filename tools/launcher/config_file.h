// horovodrun's YAML file: sections, each of keys with single values.

#ifndef HALAY_TOOLS_LAUNCHER_CONFIG_FILE_H_
#define HALAY_TOOLS_LAUNCHER_CONFIG_FILE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/launcher/setting.h"

namespace halay::launcher {

// Gives every key that has a value, known or not, in the order of the file.
absl::StatusOr<std::vector<Setting>> ReadConfigFile(const std::string& path);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_CONFIG_FILE_H_
