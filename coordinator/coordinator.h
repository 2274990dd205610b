// The coordinator as a state machine: messages in, messages out, no I/O.

#ifndef HALAY_COORDINATOR_COORDINATOR_H_
#define HALAY_COORDINATOR_COORDINATOR_H_

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/generation.h"
#include "coordinator/lobby.h"
#include "coordinator/options.h"
#include "coordinator/outbox.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

// Leads each stream to its generation. In a job of fixed size, a rank's n-th
// session meets the n-th sessions of the others, even if some are still in an
// earlier one. In an elastic job the lobby decides. Not thread-safe.
class Coordinator {
 public:
  using Clock = std::function<absl::Time()>;

  // Generations count their incarnations up from `incarnation`.
  Coordinator(const Options& options, uint64_t incarnation, Clock clock);
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  void Receive(StreamId stream, const proto::RankMessage& message);
  // The stream broke, or its rank closed it.
  void Disconnect(StreamId stream);
  // A launcher's, as launch_contract.h has them.
  void ReceiveNotice(std::string_view notice);
  // Checks deadlines, which are as exact as its calls are frequent. Call it at
  // least once a second.
  void Tick();
  // Before it is destroyed: writes the failure reports that are still due.
  void Conclude();

  proto::JobStatus Inspect() const;

  std::vector<Delivery> TakeDeliveries() {
    return std::exchange(outbox_.deliveries, {});
  }
  std::vector<Note> TakeNotes() { return std::exchange(outbox_.notes, {}); }

 private:
  struct Seat {
    Generation* generation = nullptr;
    int rank = 0;
  };

  absl::Status Check(const proto::Registration& request) const;
  absl::Status Register(StreamId stream, const proto::Registration& request);
  absl::Status JoinNext(StreamId stream, const proto::Registration& request);
  absl::Status Return(StreamId stream, const proto::Registration& request);
  void ReceiveInLobby(StreamId stream, const proto::RankMessage& message);
  void NoteEnding(int slot, uint64_t incarnation, bool succeeded,
                  std::string_view how);
  void Expel(StreamId stream, const absl::Status& cause);
  // After anything that may have ended a stream or a generation.
  void Settle();
  void FormGroup();
  void AdvanceUptime();

  Options options_;
  uint64_t next_incarnation_;
  Clock clock_;
  absl::Time last_reading_;
  // Deadlines count only time in which the coordinator ran, so that a job that
  // is suspended as a whole, and resumed, loses no rank.
  absl::Duration uptime_;

  Outbox outbox_;
  std::optional<Lobby> lobby_;         // An elastic job's.
  std::list<Generation> generations_;  // The oldest first.
  absl::flat_hash_map<StreamId, Seat> seats_;

  // In a job of fixed size: how the processes that are gone have ended.
  struct Ending {
    bool succeeded = false;
    std::string how;
  };
  absl::btree_map<int, Ending> endings_;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_COORDINATOR_H_
