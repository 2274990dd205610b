#include "tools/launcher/small_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/status/status.h"
#include "tools/launcher/unique_fd.h"

namespace halay::launcher {

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  constexpr size_t kMaxBytes = size_t{1} << 20;
  const std::string context = "cannot read " + path;
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return absl::ErrnoToStatus(errno, context);
  std::string text;
  std::array<char, 4096> buffer;
  while (text.size() <= kMaxBytes) {
    const ssize_t size =
        TEMP_FAILURE_RETRY(read(file.get(), buffer.data(), buffer.size()));
    if (size < 0) return absl::ErrnoToStatus(errno, context);
    if (size == 0) return text;
    text.append(buffer.data(), size);
  }
  return absl::InvalidArgumentError(path + " is larger than 1 MiB");
}

}  // namespace halay::launcher
