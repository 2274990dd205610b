#ifndef HALAY_RUNTIME_ROSTER_H_
#define HALAY_RUNTIME_ROSTER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "coordinator/attendance.h"
#include "coordinator/operation_key.h"
#include "proto/peer.pb.h"

namespace halay {

// Who takes part in what, as one rank of the tree sees it: the process sets,
// and the ranks that have joined or left.
class Roster {
 public:
  // A bit for this rank, and one for the subtree of each child.
  using Branches = uint32_t;
  static constexpr Branches kSelf = 1;

  struct Set {
    std::vector<int> ranks;  // Ascending.
    Branches branches = 0;   // Where members are.
    uint64_t next_position = 0;
    uint64_t orders = 0;  // Applied for this set alone.
  };

  // `fan_out` is at most 31.
  Roster(int rank, int size, int fan_out);

  int parent() const { return (rank_ - 1) / fan_out_; }
  const std::vector<int>& children() const { return children_; }
  // 0 for a rank outside this one's subtree.
  Branches BranchOf(int rank) const;

  void Add(int number, std::vector<int> ranks);
  void Remove(int number) { sets_.erase(number); }
  // Null for an unknown set.
  const Set* Find(int number) const;
  const std::map<int, Set>& sets() const { return sets_; }
  uint64_t TakePosition(int number) { return sets_[number].next_position++; }
  void CountOrder(int number);

  // Where the members are whose votes the operation needs.
  Branches Voters(const Set& set, const coordinator::OperationKey& key) const;
  const coordinator::Attendance& attendance() const { return attendance_; }
  // This rank's notice, but for what is pending.
  proto::Join JoinNotice() const;
  // If this completes the join, starts afresh and returns the last to join.
  std::optional<int> NoteJoin(const proto::Join& join);

  void NoteEnding(const proto::Ending& ending);
  bool any_ending() const { return !endings_.empty(); }
  // The rank whose leaving means that nothing more is launched in the set.
  std::optional<int> EndedBy(int number) const;
  proto::PeerMessage Goodbye() const;
  // Whether a set without this rank still needs it to pass messages on.
  bool IsRelay() const;

 private:
  uint64_t OrdersFor(const Set& set) const {
    return common_orders_ + set.orders;
  }

  int rank_;
  int size_;
  int fan_out_;
  std::vector<int> children_;
  std::map<int, Set> sets_;
  uint64_t common_orders_ = 0;

  coordinator::Attendance attendance_;
  int last_joiner_ = 0;
  // By set: the furthest that a joiner got among the unnamed operations.
  std::map<int, uint64_t> furthest_;

  // By set, the earliest. A goodbye can overtake the order that adds its set.
  std::map<int, proto::Ending> endings_;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_ROSTER_H_
