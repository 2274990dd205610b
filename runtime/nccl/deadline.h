#ifndef HALAY_RUNTIME_NCCL_DEADLINE_H_
#define HALAY_RUNTIME_NCCL_DEADLINE_H_

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"

namespace halay::nccl {

// Runs and destroys `release` on a thread of its own, since NCCL and CUDA can
// hang as they let go. After `timeout` it warns and leaves that thread behind,
// so `release` must own all that it uses.
void ReleaseWithin(absl::Duration timeout, int rank,
                   absl::AnyInvocable<void()> release);

}  // namespace halay::nccl

#endif  // HALAY_RUNTIME_NCCL_DEADLINE_H_
