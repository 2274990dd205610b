// Decides which processes make up the next group of an elastic job.

#ifndef HALAY_COORDINATOR_LOBBY_H_
#define HALAY_COORDINATOR_LOBBY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/options.h"
#include "coordinator/outbox.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

// A slot holds one process at a time. A group forms when every process that is
// known to live has come, so two groups never train at once. A stream that is
// no longer its slot's latest is ignored.
class Lobby {
 public:
  struct Candidate {
    StreamId stream = 0;
    proto::Registration request;
  };

  // `outbox` must outlive it.
  Lobby(const Options& options, Outbox& outbox);

  // Takes the process in, to wait or as a member that returns. Gives the stream
  // of a member whose place it takes. kOutOfRange dismisses it in good order.
  absl::StatusOr<std::optional<StreamId>> Admit(
      StreamId stream, const proto::Registration& request, absl::Duration now);

  void Hear(StreamId stream, absl::Duration now);
  void NoteLeave(StreamId stream, bool regroups);
  void Disconnect(StreamId stream);
  void Evict(StreamId stream, std::string_view why);
  // Refuses all that wait, or come later.
  void Close(const absl::Status& why);

  // From a launcher. The first returns whether that was the slot's process.
  bool NoteEnding(int slot, uint64_t incarnation, bool succeeded);
  void Retire(int slot, uint64_t incarnation);
  void Tick(absl::Duration now);

  // In rank order. Empty unless a group can form now.
  std::vector<Candidate> TakeGroup();
  // Of the latest group.
  uint64_t number() const { return number_; }

  bool IsWaiting(StreamId stream) const;
  bool wants_regroup() const;
  // Adds the processes that are in no group.
  void Inspect(proto::JobStatus& status, absl::Duration now) const;

 private:
  struct Slot {
    enum class State : uint8_t {
      kExpected,
      kWaiting,
      kMember,  // Also on its way from one group to the next.
      kGone,
    };

    bool Holds(const proto::Registration& other) const;

    State state = State::kExpected;
    std::optional<StreamId> stream;
    // The latest. Its incarnation is the highest that was heard of.
    proto::Registration request;
    absl::Duration admitted;
    absl::Duration last_heard;
    std::string eviction;  // Why, if that process has been evicted.
    std::optional<uint64_t> ended;
    std::optional<uint64_t> retired;
  };

  absl::Status Screen(const Slot& slot,
                      const proto::Registration& request) const;
  Slot* SlotOf(StreamId stream);
  // The slot's process is not waited for any more.
  void Vacate(Slot& slot, const absl::Status& why);
  void Evict(Slot& slot, std::string_view why);
  // Deals with members that live, but do not follow the others to regroup.
  void CheckLaggards(absl::Duration now);

  Options options_;
  Outbox& outbox_;
  absl::btree_map<int, Slot> slots_;
  absl::flat_hash_map<StreamId, int> streams_;
  uint64_t number_ = 0;
  // For the slots that have never been heard from.
  absl::Duration deadline_ = absl::InfiniteDuration();
  // Doubles with each warning of one wait.
  absl::Duration warned_at_;
  absl::Status closure_;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_LOBBY_H_
