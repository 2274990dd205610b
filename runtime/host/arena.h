#ifndef HALAY_RUNTIME_HOST_ARENA_H_
#define HALAY_RUNTIME_HOST_ARENA_H_

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "runtime/buffer.h"
#include "runtime/host/posix.h"

namespace halay::host {

// Where some bytes lie in an arena's file.
struct Location {
  // The buffer around them. Offsets are never reused, so one names a buffer.
  uint64_t buffer_offset = 0;
  uint64_t buffer_bytes = 0;
  uint64_t offset_in_buffer = 0;
};

// All of one rank's shared memory: a sparse memfd that its neighbours receive
// once and map as they need. Freeing a buffer punches a hole in the file, which
// returns the pages at once, whoever has them mapped. Thread-safe, since a
// buffer can be freed from anywhere.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  // The file begins with a header, which is never freed: neighbours may still
  // read it after this rank has gone. Without `shared` there is no file, and
  // all memory is private.
  static absl::StatusOr<std::shared_ptr<Arena>> Create(size_t header_bytes,
                                                       bool shared);

  const Descriptor& file() const { return file_; }
  std::byte* header() const { return header_.get(); }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes);
  // Memory that lies in no arena, and so is staged.
  static absl::StatusOr<std::unique_ptr<Buffer>> AllocatePrivate(size_t bytes);

  // Succeeds if `range` lies inside the header or inside one buffer.
  std::optional<Location> Locate(std::span<const std::byte> range) const;

  // The offsets of the buffers freed since the last call.
  std::vector<uint64_t> TakeFreed();

 private:
  class Allocation;

  explicit Arena(Descriptor file);

  absl::StatusOr<Mapping> Extend(size_t bytes);
  void Free(const std::byte* data);

  const Descriptor file_;
  const pid_t creator_;
  // Whether a page that is touched later might then be refused.
  const bool reserves_;
  Mapping header_;

  mutable absl::Mutex mutex_;
  uint64_t file_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // By the address at which each begins.
  std::map<uintptr_t, Location> buffers_ ABSL_GUARDED_BY(mutex_);
  std::vector<uint64_t> freed_ ABSL_GUARDED_BY(mutex_);
  // Spares TakeFreed the lock.
  std::atomic<bool> any_freed_ = false;
};

}  // namespace halay::host

#endif  // HALAY_RUNTIME_HOST_ARENA_H_
