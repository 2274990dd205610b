// Whether a rank can run what its caller submits.

#ifndef HALAY_RUNTIME_VALIDATION_H_
#define HALAY_RUNTIME_VALIDATION_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "coordinator/options.h"
#include "runtime/collective.h"

namespace halay {

using coordinator::kMaxNameBytes;

constexpr bool IsUneven(CollectiveKind kind) {
  return kind == CollectiveKind::kUnevenAllGather ||
         kind == CollectiveKind::kAllToAll;
}

// Resets the fields that the collective's kind ignores, so that they can
// neither cause a mismatch nor prevent fusion.
void Normalize(Collective& collective);

// Takes a normalized collective, and the ranks of its set, of which `rank` is
// one. Returns the bytes of its shape, or a clause that says what is wrong.
absl::StatusOr<int64_t> Validate(const Collective& collective, int rank,
                                 std::span<const int> members);

// Whether two normalized collectives can be in one group.
bool AreAlike(const Collective& a, const Collective& b);

}  // namespace halay

#endif  // HALAY_RUNTIME_VALIDATION_H_
