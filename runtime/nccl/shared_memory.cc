#include "runtime/nccl/shared_memory.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_format.h"

namespace halay::nccl {
namespace {

constexpr const char* kDisableVariable = "NCCL_SHM_DISABLE";

// NCCL takes about 10 MB for each channel into each GPU. The ranks of a host
// must choose alike, so the choice rests on the size, which they all see the
// same, unless next to nothing is free.
constexpr uint64_t kLeastTotalBytes = uint64_t{256} << 20;
constexpr uint64_t kLeastFreeBytes = uint64_t{64} << 20;

}  // namespace

Room Room::Of(const char* folder) {
  struct statvfs system{};
  if (statvfs(folder, &system) != 0 || access(folder, W_OK) != 0) return {};
  // A tmpfs without a limit counts no blocks.
  if (system.f_blocks == 0) {
    return {.total_bytes = UINT64_MAX, .free_bytes = UINT64_MAX};
  }
  return {.total_bytes = system.f_blocks * system.f_frsize,
          .free_bytes = system.f_bavail * system.f_frsize};
}

void FitNcclInto(const Room& room) {
  const char* const chosen = std::getenv(kDisableVariable);
  if ((chosen != nullptr && *chosen != '\0') ||
      (room.total_bytes >= kLeastTotalBytes &&
       room.free_bytes >= kLeastFreeBytes)) {
    return;
  }
  // NCCL takes this setting in no other way.
  setenv(kDisableVariable, "1", /*overwrite=*/1);
  absl::FPrintF(stderr,
                "halay: warning: /dev/shm has %d of %d MiB free, so %s=1 is "
                "set, and GPUs without peer access use the network; give it "
                "1 GiB (docker run --shm-size=1g)\n",
                room.free_bytes >> 20, room.total_bytes >> 20,
                kDisableVariable);
}

}  // namespace halay::nccl
