#include "runtime/host/posix.h"

#include <sys/mman.h>

#include <cerrno>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace halay::host {

void Unmapper::operator()(std::byte* data) const { munmap(data, bytes); }

absl::StatusOr<Mapping> Map(const Descriptor& file, uint64_t offset,
                            size_t bytes, int protection) {
  void* data = file.valid() ? mmap(nullptr, bytes, protection, MAP_SHARED,
                                   file.get(), static_cast<off_t>(offset))
                            : mmap(nullptr, bytes, protection,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    const int error = errno;
    return absl::ErrnoToStatus(
        error, absl::StrCat("cannot map ", bytes, " bytes of memory"));
  }
  return Mapping(static_cast<std::byte*>(data), Unmapper{bytes});
}

}  // namespace halay::host
