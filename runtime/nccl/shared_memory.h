// NCCL, unlike the host backend, keeps files in /dev/shm.

#ifndef HALAY_RUNTIME_NCCL_SHARED_MEMORY_H_
#define HALAY_RUNTIME_NCCL_SHARED_MEMORY_H_

#include <cstdint>

namespace halay::nccl {

struct Room {
  // None at all if `folder` is missing or cannot be written.
  static Room Of(const char* folder);

  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
};

// Where `room` is too little for NCCL's shared-memory transport, turns that off
// for this process and warns, unless NCCL_SHM_DISABLE is set already. Must come
// before the first communicator.
void FitNcclInto(const Room& room);

}  // namespace halay::nccl

#endif  // HALAY_RUNTIME_NCCL_SHARED_MEMORY_H_
