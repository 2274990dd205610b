#include "tools/launcher/rank_logs.h"

#include <fcntl.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/status/status.h"

namespace halay::launcher {

absl::StatusOr<RankLogs> OpenRankLogs(const std::string& folder, int slot,
                                      int size, int incarnation) {
  std::string number = std::to_string(slot);
  const size_t width = std::to_string(size - 1).size();
  if (number.size() < width) number.insert(0, width - number.size(), '0');
  const std::filesystem::path own =
      std::filesystem::path(folder) / ("rank." + number);
  std::error_code error;
  std::filesystem::create_directories(own, error);
  if (error) {
    return absl::ErrnoToStatus(error.value(), "cannot make " + own.string());
  }
  const int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC |
                    (incarnation == 0 ? O_TRUNC : 0);
  RankLogs logs;
  for (const auto& [name, file] :
       {std::pair("stdout", &logs.out), std::pair("stderr", &logs.err)}) {
    const std::string path = own / name;
    *file = UniqueFd(open(path.c_str(), flags, 0666));
    if (!file->valid()) {
      return absl::ErrnoToStatus(errno, "cannot write " + path);
    }
  }
  return logs;
}

}  // namespace halay::launcher
