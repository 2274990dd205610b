#ifndef HALAY_WORKER_BUDGET_MEMORY_ROOM_H_
#define HALAY_WORKER_BUDGET_MEMORY_ROOM_H_

#include <cstdint>

namespace halay::worker {

// What a rank held, and could have in all, before it took memory for the run.
// Every group of an elastic job plans with it: the state that a rank carries
// over would otherwise count twice.
struct MemoryRoom {
  int64_t held = 0;  // On the host.
  int64_t on_host = 0;
  int64_t on_gpu = 0;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_BUDGET_MEMORY_ROOM_H_
