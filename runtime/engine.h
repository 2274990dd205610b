#ifndef HALAY_RUNTIME_ENGINE_H_
#define HALAY_RUNTIME_ENGINE_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "proto/coordinator.pb.h"
#include "proto/peer.pb.h"
#include "runtime/buffer.h"
#include "runtime/coordinator_link.h"
#include "runtime/device_slot.h"
#include "runtime/dispatcher.h"
#include "runtime/doorbell.h"
#include "runtime/host/host_transport.h"
#include "runtime/operation.h"
#include "runtime/peers.h"
#include "runtime/replay.h"
#include "runtime/session.h"
#include "runtime/submission.h"
#include "runtime/timeline/timeline.h"

namespace halay {

// What a rank has once it has met the others.
struct Connections {
  std::vector<std::string> hosts;  // By rank.
  std::unique_ptr<HostTransport> transport;
  std::unique_ptr<CoordinatorLink> coordinator;
  // What this rank registered as, with the group that it was welcomed to.
  proto::Registration registration;
  proto::Welcome terms;  // Without the directory.
  std::unique_ptr<Timeline> timeline;
};

// Comes once a second.
struct Tick {
  proto::Pulse::Standing standing = proto::Pulse::RUNNING;
  // By callers. They may be gone, and serve only to be compared.
  std::vector<const Operation*> awaited;
};

// What reaches the engine from other threads.
using Letter = std::variant<Submission, CoordinatorEvent, Tick>;

// Carries out what Replay decides, and ends the rank's part in the job. One
// call at a time, except where noted.
class Engine {
 public:
  // Takes all but the timeline, which must last until Abandon.
  Engine(const SessionOptions& options, Connections& connections);

  // Does a bounded amount of work, and returns whether there was any.
  bool Step(std::span<Letter> letters);
  Operations TakeAdvanced() { return dispatcher_.TakeAdvanced(); }

  // What announces the next work, besides a letter. Nothing if there is work
  // already.
  std::optional<Alarm> PrepareToSleep();

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes);

  // Drops out, and cancels what is in flight.
  void Abandon();

  // From any thread, until Abandon.
  void Heartbeat() { coordinator_->Heartbeat(); }
  // From any thread.
  int64_t negotiations() const { return negotiations_; }
  DeviceSlot& device() { return device_; }
  bool regroup_wanted() const { return regroup_wanted_; }
  void Report(const TrainingProgress& progress);

 private:
  using Clock = std::chrono::steady_clock;
  struct SetChange {
    Replay::Ticket ticket = 0;
    Request request;
  };

  struct SharedProgress {
    std::atomic<int64_t> step = 0;
    std::atomic<int64_t> samples = 0;
    std::atomic<int64_t> device_bytes = 0;
  };
  enum class CoordinatorState : uint8_t {
    kPresent,
    kAway,  // Another is expected to take its place.
    kLost,
  };

  void Read(Submission& submission);
  absl::Status Refusal(const Submission& submission) const;
  absl::Status ClosedError() const;
  bool ReadPeers();
  void Read(int rank, proto::PeerMessage& message);
  bool SubmitSetChanges();
  void CarryOutReplay();
  void TellCoordinator(proto::Readiness& readiness);
  bool MoveData();
  void SendForDevice(int rank, std::string bytes);
  bool SendForTimeline();

  // In engine_watch.cc.
  void Read(Tick& tick);
  void Read(const CoordinatorEvent& event);
  uint64_t activity() const;
  proto::Pulse MakePulse(const Tick& tick) const;
  void SendPulse(const Tick& tick);
  void ProbePeers();
  void NoteCoordinatorGone(const absl::Status& cause);
  void LoseCoordinator(std::string_view cause);

  // In engine_ending.cc.
  void NoteFault(proto::Fault::Kind kind, int rank, std::string_view cause);
  void Break(const absl::Status& cause);
  // Returns whether anything happened.
  bool EndIfDue();
  bool FailStranded();
  bool Leave();
  bool IsNeeded() const;
  void SeekVerdict();
  void AcceptVerdict();
  void LeaveCoordinator(bool regroups);
  void Depart(const absl::Status& outcome);
  void Close(const absl::Status& outcome);
  bool closed() const { return transport_ == nullptr; }

  int rank_;
  std::vector<std::string> hosts_;
  std::unique_ptr<HostTransport> transport_;
  std::unique_ptr<CoordinatorLink> coordinator_;
  proto::Registration registration_;
  proto::Welcome terms_;
  SharedProgress progress_;
  Timeline* timeline_;
  Peers peers_;
  DeviceSlot device_;
  Dispatcher dispatcher_;
  Replay replay_;
  std::atomic<int64_t> negotiations_ = 0;
  proto::PeerMessage incoming_;  // Reused for its memory.

  // Those behind a removal that waits for its set's work, and that removal.
  std::deque<SetChange> set_changes_;
  std::map<Replay::Ticket, int> removals_;  // Until they end: their sets.

  std::vector<Replay::Stranded> stranded_;
  absl::Status stranding_;  // The first such failure.
  std::vector<std::shared_ptr<Operation>> leave_requests_;
  bool said_goodbye_ = false;
  bool regroups_ = false;  // As a leave request has said.
  std::atomic<bool> regroup_wanted_ = false;

  Clock::time_point last_tick_;
  uint64_t last_activity_ = 0;  // At that tick.
  CoordinatorState coordinator_state_ = CoordinatorState::kPresent;
  int seconds_away_ = 0;
  int64_t decisions_read_ = 0;  // Messages of them, since the last welcome.
  uint64_t last_spans_ = 0;  // Timeline messages that Shutdown has waited for.
  std::string departure_;    // How that showed.

  // A backend has failed, or a launch. Nothing more is launched.
  bool broken_ = false;
  std::optional<proto::Fault> fault_;  // The first.
  std::optional<Clock::time_point> verdict_deadline_;
  std::optional<proto::Verdict> verdict_;
  bool coordinator_judged_ = false;
  absl::Status outcome_;  // Once closed. OK for a rank that left.
};

}  // namespace halay

#endif  // HALAY_RUNTIME_ENGINE_H_
