#ifndef HALAY_COORDINATOR_GENERATION_H_
#define HALAY_COORDINATOR_GENERATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/attendee.h"
#include "coordinator/negotiation.h"
#include "coordinator/options.h"
#include "coordinator/outbox.h"
#include "coordinator/stall_watch.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

// One session of every rank, from their registration until the last has gone.
class Generation {
 public:
  // What a verdict means for an elastic job.
  struct Sentence {
    std::string verdict;
    // The rank that no later group should have.
    std::optional<StreamId> culprit;
    // A later group would only fail in the same way.
    bool is_final = false;
  };

  // `number` is 0 unless the job is elastic. `outbox` must outlive it.
  Generation(const Options& options, uint64_t incarnation, uint64_t number,
             Outbox& outbox);

  // For a rank that has not registered.
  void Register(StreamId stream, int rank, const proto::Registration& request,
                absl::Duration now);
  // In place of all registrations, for ranks that an earlier coordinator began.
  void Inherit(uint64_t origin, absl::Duration now);
  // For any rank of a started generation. It must have no other stream.
  absl::Status Return(StreamId stream, const proto::Registration& request,
                      absl::Duration now);
  // The rank has gone on to a later generation.
  void Excuse(int rank);

  // For a rank that attends.
  void Receive(int rank, const proto::RankMessage& message, absl::Duration now);
  void Disconnect(int rank, absl::Duration now);
  void Expel(int rank, const absl::Status& cause, absl::Duration now);

  // For any rank: its process has ended.
  void NoteEnding(int rank, std::string_view how, absl::Duration now);
  void AskToRegroup();
  void Tick(absl::Duration now);
  // Writes the failure report now, if one is due at all.
  void Conclude(absl::Duration now);

  std::optional<Sentence> TakeSentence() {
    return std::exchange(sentence_, std::nullopt);
  }
  void Inspect(proto::JobStatus& status, absl::Duration now) const;

  int size() const { return options_.size; }
  uint64_t origin() const { return origin_; }
  const Attendee& attendee(int rank) const { return ranks_[rank]; }
  bool registered(int rank) const {
    return ranks_[rank].state != Attendee::State::kMissing;
  }
  bool attends(int rank) const { return ranks_[rank].stream.has_value(); }
  bool started() const { return registered_ == options_.size; }
  bool failed() const { return verdict_ != nullptr || loss_.has_value(); }
  bool over() const { return started() && attending_ == 0; }

 private:
  struct Suspicion {
    proto::Fault fault;
    absl::Duration since;
  };

  void Seat(StreamId stream, int rank, const proto::Registration& request,
            absl::Duration now);
  absl::Status Handle(int rank, const proto::RankMessage& message,
                      absl::Duration now);
  absl::Status Negotiate(int rank, const proto::Readiness& readiness);
  void TakePulse(int rank, const proto::Pulse& pulse, absl::Duration now);
  void Welcome(absl::Duration now);
  proto::CoordinatorMessage Terms() const;

  // In generation_verdict.cc.
  void CheckDeadlines(absl::Duration now);
  void CheckStalls(absl::Duration now);
  void Lose(int rank, std::string_view cause, absl::Duration now);
  absl::Status HearCharge(int rank, proto::Fault fault, absl::Duration now);
  // Passes the verdict once enough is known for it.
  void Deliberate(absl::Duration now);
  void WeighLoss(absl::Duration now);
  void WeighCharge(absl::Duration now);
  // With how its process ended, if that is known.
  proto::Fault FirstLoss() const;
  std::string Word(const proto::Fault& fault) const;
  void Judge(const proto::Fault& fault, absl::Duration now);
  void PassVerdict(Sentence sentence, absl::Duration now);

  SharedMessage Seal(proto::CoordinatorMessage message) const;
  void Send(int rank, const SharedMessage& message);
  void Broadcast(const SharedMessage& message);
  void Close(int rank, absl::Status status);
  bool elastic() const { return number_ > 0; }

  Options options_;
  uint64_t incarnation_;
  uint64_t origin_;
  uint64_t number_;
  Outbox& outbox_;
  absl::Duration start_deadline_ = absl::InfiniteDuration();

  std::vector<Attendee> ranks_;
  int registered_ = 0;
  int attending_ = 0;
  bool welcomed_ = false;
  Negotiation negotiation_;
  StallWatch stalls_;
  bool asked_to_regroup_ = false;

  // The first that the coordinator saw, and the first that a rank reported.
  // Later ones are most likely their consequences.
  std::optional<Suspicion> loss_;
  std::optional<Suspicion> charge_;
  bool awaits_ending_ = false;  // Of the lost rank's process.
  bool accused_lives_ = false;
  SharedMessage announced_loss_;
  SharedMessage verdict_;
  std::optional<Sentence> sentence_;
  absl::Duration report_deadline_ = absl::InfiniteDuration();
  bool reported_ = false;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_GENERATION_H_
