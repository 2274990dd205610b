#ifndef HALAY_COORDINATOR_NEGOTIATION_H_
#define HALAY_COORDINATOR_NEGOTIATION_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "coordinator/attendance.h"
#include "coordinator/fusion_planner.h"
#include "coordinator/operation_key.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

// Matches the ranks' requests, and keeps the process sets.
class Negotiation {
 public:
  Negotiation(int size, uint64_t fusion_threshold);

  // Before any request.
  absl::Status Inherit(const proto::Legacy& legacy);

  // Ignores what is older than it knows.
  void Learn(const proto::Joiners& joiners);

  // Fails if the rank is not in the set, has the operation open already, or
  // passes a limit of options.h.
  absl::Status Add(int rank, const proto::Request& request);

  // An operation is decided when every member has requested it or is absent. A
  // mismatch is no exception, or a late request would be taken for the name's
  // next use.
  proto::Decisions TakeDecisions() { return std::exchange(decisions_, {}); }

  // The oldest operation that waits for a request of `rank`.
  std::optional<proto::OperationId> WaitingFor(int rank) const;

  // Ascending. Empty for an unknown set.
  std::span<const int> RanksOf(int process_set) const;

 private:
  struct Side {
    int lowest_rank = 0;
    proto::Signature signature;
    std::string serialized;
  };
  struct Open {
    uint64_t arrival = 0;
    uint64_t bytes = 0;
    std::vector<bool> missing;  // By rank: a member yet to request it.
    size_t missing_count = 0;
    std::vector<Side> sides;  // One for each distinct signature.
    std::vector<proto::Rows> rows;
    int opener = 0;
  };

  bool IsSet(const std::vector<int>& ranks) const;
  void DecideIfDue(const OperationKey& key, Open& open);
  static std::string Objection(const proto::OperationId& operation, Open& open);
  void ChangeSets(const proto::Signature& change, proto::Decision& decision);

  int size_;
  FusionPlanner planner_;
  absl::flat_hash_map<int, std::vector<int>> sets_;  // Their ranks, ascending.
  int last_set_ = 0;
  Attendance attendance_;

  uint64_t arrivals_ = 0;
  absl::flat_hash_map<OperationKey, Open> open_;
  std::vector<size_t>
      opened_;  // By rank: how many it was the first to request.
  std::string scratch_;
  proto::Decisions decisions_;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_NEGOTIATION_H_
