// Decides what a rank launches, and when: a state machine with no I/O.
// docs/protocol.md describes the exchange.

#ifndef HALAY_RUNTIME_REPLAY_H_
#define HALAY_RUNTIME_REPLAY_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "coordinator/operation_key.h"
#include "proto/coordinator.pb.h"
#include "proto/peer.pb.h"
#include "runtime/ballot_box.h"
#include "runtime/plan.h"
#include "runtime/request.h"
#include "runtime/roster.h"
#include "runtime/sequencer.h"

namespace halay {

// One rank's part in a job, in which rank 0 is the sequencer. Not thread-safe.
//
// Everything that ends an operation (its launch, its rejection, the loss of
// the coordinator) or changes the plan, the process sets or who has joined is
// an order of the sequencer's. All ranks apply the orders that concern them in
// turn, which is why they never disagree.
class Replay {
 public:
  // The caller's own number for an operation.
  using Ticket = uint64_t;
  using Key = coordinator::OperationKey;

  // All but `rank` must be the same on every rank.
  struct Options {
    int rank = 0;
    int size = 1;
    uint64_t fusion_threshold = 0;
    size_t plan_capacity = 16384;
    int fan_out = 8;
  };

  struct Launched {
    Key key;
    // Nothing where this rank is absent. It then gets the signature.
    std::optional<Ticket> ticket;
    std::string signature;
    bool negotiated = false;
  };
  // Operations that run as one bucket.
  struct Launch {
    std::vector<int> ranks;
    std::vector<int> absent;
    std::vector<proto::Rows> rows;  // By place, for an uneven kind.
    absl::InlinedVector<Launched, 1> operations;
  };
  // It can never be launched, because a member has left.
  struct Stranded {
    Ticket ticket = 0;
    Key key;
    int by = 0;
  };

  struct Backlog {
    std::vector<Key> keys;
    size_t favoured = 0;  // Of the keys.
    size_t count = 0;     // Listed or not.
  };

  // What the caller must do, each list in its order.
  struct Effects {
    // Serialized PeerMessages.
    std::vector<std::pair<int, std::string>> to_peers;
    std::optional<proto::Readiness> to_coordinator;
    std::vector<Launch> launches;
    // What ends without a launch: in an error, with the number of the set that
    // was added or removed, or with the last rank to join.
    std::vector<std::pair<Ticket, absl::StatusOr<int>>> results;
    std::vector<Stranded> stranded;
  };

  explicit Replay(const Options& options);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  // A name may be submitted again once it has been launched or has failed. The
  // removal of a set must wait until this rank has nothing in flight there.
  void Submit(Ticket ticket, Request request);
  void Join(Ticket ticket);
  void OnPeerMessage(int from, const proto::PeerMessage& message);
  void OnDecisions(uint64_t incarnation, const proto::Decisions& decisions);
  // For good.
  void OnCoordinatorLost(std::string_view cause);
  // Another has welcomed this rank back. What was sent before counts as lost.
  void OnCoordinatorBack(uint64_t incarnation);
  // What that one needs of rank 0.
  proto::Legacy Legacy() const;

  // Acts on all that came in since the last call. Nothing is held back, so
  // operations fuse only if they became ready between two calls. The result is
  // the caller's until the next Flush.
  Effects& Flush();

  // What to tell every peer on leaving, with nothing waiting.
  proto::PeerMessage Goodbye() const { return roster_.Goodbye(); }
  // Whether this rank must go on serving others after its goodbye.
  bool IsRelay() const { return roster_.IsRelay(); }
  // The rank whose leaving means that this one's join can never end.
  std::optional<int> JoinStrandedBy() const;

  // The first to be submitted of what waits, in one set or in any.
  std::optional<Key> Oldest(std::optional<int> process_set = {}) const;

  // Up to `most` of what waits: those with `favoured` tickets, then the oldest.
  Backlog Pending(std::span<const Ticket> favoured, size_t most) const;

  // How many of this rank's operations went to the coordinator.
  int64_t negotiations() const { return negotiations_; }
  size_t plan_size() const { return plan_.size(); }

 private:
  struct Waiting {
    Ticket ticket = 0;
    std::string signature;
    uint64_t bytes = 0;
    std::vector<int64_t> rows;
    bool requested = false;
    bool recalled = false;
    // Whether later unnamed operations of this signature wait in held_.
    bool leads = false;
  };

  absl::Status Admit(const Key& key) const;
  void Route(const Key& key, Waiting& waiting);
  void CastVote(const Key& key, const Waiting& waiting, uint64_t topic,
                uint64_t slot);
  void AskCoordinator(const Key& key);
  void SendRequest(const Key& key, const Waiting& waiting);
  void RequestAgain();
  void End(const Key& key, absl::StatusOr<int> result);
  // Nothing if the operation does not wait here.
  std::optional<Waiting> Retire(const Key& key);
  std::vector<Key> SortedKeys() const;

  // Also passes the order on.
  void Apply(const proto::Order& order);
  void Install(const proto::Install& install);
  void Start(int process_set, const proto::Launch& order);
  void Evict(uint64_t slot);
  void Recall(const Key& key);
  void FailRequested();
  void NoteJoin(const proto::Join& join);
  void ChangeSets(const proto::Decision& change);

  void Strand();
  void AnnounceJoin();
  void Sequence();
  void Report();
  void TellJoiners();
  void Post(int rank, proto::PeerMessage& message);

  Options options_;
  Roster roster_;
  Plan plan_;
  BallotBox ballots_;
  std::optional<Sequencer> sequencer_;  // Rank 0's.

  absl::flat_hash_map<Key, Waiting> waiting_;
  // Positions of unnamed operations whose set and signature an earlier one is
  // negotiating. Without this, timing would decide how many are negotiated.
  absl::flat_hash_map<std::pair<int, std::string>, std::vector<uint64_t>> held_;
  int64_t negotiations_ = 0;
  int open_requests_ = 0;
  absl::Status coordinator_;  // As of the last order.
  // The incarnations that this rank's stream and the orders have reached; 0 for
  // the first. Only the sequencer knows what a lost coordinator had decided, so
  // requests wait while they differ.
  uint64_t heard_coordinator_ = 0;
  uint64_t ordered_coordinator_ = 0;
  int last_set_ = 0;
  uint64_t last_bucket_ = 0;

  std::optional<Ticket> join_;
  bool join_notice_due_ = false;
  uint64_t told_joiners_ =
      0;  // The version that the coordinator has from here.

  proto::PeerMessage to_parent_;
  std::vector<proto::PeerMessage> to_children_;
  std::vector<Vote> sequencing_;
  Effects effects_;
  Effects flushed_;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_REPLAY_H_
