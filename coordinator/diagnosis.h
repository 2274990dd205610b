// Says in words who waits for what.

#ifndef HALAY_COORDINATOR_DIAGNOSIS_H_
#define HALAY_COORDINATOR_DIAGNOSIS_H_

#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "coordinator/attendee.h"
#include "coordinator/negotiation.h"
#include "coordinator/operation_key.h"

namespace halay::coordinator {

// Of one moment. The arguments must outlive it.
class Diagnosis {
 public:
  Diagnosis(std::span<const Attendee> ranks, const Negotiation& negotiation,
            absl::Duration now)
      : ranks_(ranks), negotiation_(negotiation), now_(now) {}

  // `"x", which rank 1 has not submitted`. Empty if the rank does not wait.
  std::string WaitsFor(int rank);

  // An indented line for each set of present ranks that are alike. Each begins
  // with a newline.
  std::string Table();

  // The present ranks that hold others up: those that a stalled rank's
  // operation lacks and that wait for nothing themselves, or are silent.
  std::vector<int> Laggards();

  // `ranks 0, 2 on host a`.
  std::string Name(const std::vector<int>& ranks) const;

  // Every rank's standing and last operations.
  std::string Histories();

 private:
  // The members of the operation's set that are known not to have it.
  const std::vector<int>& Lacking(const proto::OperationId& operation);
  std::string Doing(int rank);

  std::span<const Attendee> ranks_;
  const Negotiation& negotiation_;
  absl::Duration now_;
  absl::flat_hash_map<OperationKey, std::vector<int>> lacking_;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_DIAGNOSIS_H_
