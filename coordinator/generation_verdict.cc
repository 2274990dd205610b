// How a generation finds out why it cannot go on, and says so.

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "coordinator/attendee.h"
#include "coordinator/describe.h"
#include "coordinator/diagnosis.h"
#include "coordinator/generation.h"
#include "coordinator/outbox.h"
#include "coordinator/printable.h"
#include "coordinator/stall_watch.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {
namespace {

using State = Attendee::State;
using proto::Fault;

// A process closes its connections shortly before its launcher learns its fate.
constexpr absl::Duration kEndingWait = absl::Seconds(1);
// What a rank sent before it died, and its death, arrive within this.
constexpr absl::Duration kInFlight = absl::Milliseconds(300);
// An accused rank that lives sends a heartbeat within this.
constexpr absl::Duration kDefenceWait = absl::Milliseconds(1600);
// For the survivors' last pulses.
constexpr absl::Duration kReportWait = absl::Seconds(1);

}  // namespace

void Generation::Disconnect(int rank, absl::Duration now) {
  ranks_[rank].stream.reset();
  --attending_;
  if (!loss_) awaits_ending_ = options_.has_launcher;
  Lose(rank, "its connection closed without a shutdown", now);
  Deliberate(now);
}

void Generation::NoteEnding(int rank, std::string_view how,
                            absl::Duration now) {
  Attendee& attendee = ranks_[rank];
  if (attendee.state == State::kLeft) return;
  attendee.ending = how;
  // A child that it has forked may keep its connections open.
  if (attends(rank)) Close(rank, absl::AbortedError(how));
  if (attendee.state == State::kMissing) {
    PassVerdict({.verdict = absl::StrCat(
                     "rank ", rank, " did not join the job: ", Printable(how))},
                now);
    return;
  }
  Lose(rank, how, now);
  Deliberate(now);
}

void Generation::Tick(absl::Duration now) {
  CheckDeadlines(now);
  Deliberate(now);
  if (welcomed_ && !failed() && !charge_) CheckStalls(now);
  if (now >= report_deadline_) Conclude(now);
}

void Generation::CheckDeadlines(absl::Duration now) {
  if (!started()) {
    if (now < start_deadline_ || failed()) return;
    std::vector<int> missing;
    for (int rank = 0; rank < size(); ++rank) {
      if (!registered(rank)) missing.push_back(rank);
    }
    PassVerdict(
        {.verdict = ListRanks(missing) + " did not join the job in time"}, now);
    return;
  }
  for (int rank = 0; rank < size() && !loss_; ++rank) {
    const Attendee& attendee = ranks_[rank];
    if ((attendee.state == State::kPresent ||
         attendee.state == State::kReturning) &&
        now - attendee.last_heard >
            absl::Seconds(options_.heartbeat_timeout_s)) {
      Lose(rank, DescribeSilence(options_.heartbeat_timeout_s), now);
    }
  }
}

void Generation::CheckStalls(absl::Duration now) {
  using Kind = StallWatch::Finding::Kind;
  Diagnosis diagnosis(ranks_, negotiation_, now);
  std::optional<StallWatch::Finding> finding =
      stalls_.Check(ranks_, diagnosis, now);
  if (!finding) return;
  if (finding->kind == Kind::kWarning) {
    ++outbox_.warnings;
    outbox_.notes.push_back({.text = "warning: " + finding->text});
    return;
  }
  PassVerdict({.verdict = std::move(finding->text),
               .culprit = finding->laggard ? ranks_[*finding->laggard].stream
                                           : std::nullopt,
               .is_final = !finding->laggard},
              now);
}

void Generation::Lose(int rank, std::string_view cause, absl::Duration now) {
  ranks_[rank].state = State::kLost;
  if (loss_) return;
  loss_ = Suspicion{.since = now};
  loss_->fault.set_kind(Fault::LOST);
  loss_->fault.set_rank(rank);
  loss_->fault.set_cause(cause);
}

absl::Status Generation::HearCharge(int rank, Fault fault, absl::Duration now) {
  if (fault.kind() != Fault::CUT_OFF) fault.set_witness(rank);
  for (const int named : {fault.rank(), fault.witness()}) {
    if (named >= 0 && named < size()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("it blamed rank ", named, ", which is none"));
  }
  if (!charge_) {
    charge_ = Suspicion{.fault = std::move(fault), .since = now};
  } else if (rank == charge_->fault.rank() &&
             fault.rank() == charge_->fault.witness()) {
    accused_lives_ = true;
  }
  return absl::OkStatus();
}

void Generation::Deliberate(absl::Duration now) {
  if (!verdict_ && !loss_ && charge_) WeighCharge(now);
  if (!verdict_ && loss_) WeighLoss(now);
}

Fault Generation::FirstLoss() const {
  Fault fault = loss_->fault;
  const std::string& ending = ranks_[fault.rank()].ending;
  // A silent rank is killed for its silence, which stays the cause.
  if (awaits_ending_ && !ending.empty()) fault.set_cause(ending);
  return fault;
}

void Generation::WeighLoss(absl::Duration now) {
  const int lost = loss_->fault.rank();
  if (awaits_ending_ && ranks_[lost].ending.empty() &&
      now < loss_->since + kEndingWait) {
    return;
  }
  Fault fault = FirstLoss();
  if (charge_ || !welcomed_) {
    if (charge_ && charge_->fault.has_operation()) {
      *fault.mutable_operation() = charge_->fault.operation();
    }
    if (charge_) fault.set_step(charge_->fault.step());
    Judge(fault, now);
    return;
  }
  // A pulse's step is out of date, so where there are steps a rank must speak.
  if (ranks_[lost].pulse().step() == 0) {
    if (auto operation = negotiation_.WaitingFor(lost)) {
      *fault.mutable_operation() = *std::move(operation);
      Judge(fault, now);
      return;
    }
  }
  if (announced_loss_) return;
  // Only the ranks know what they replay, so one of them names the tensor.
  proto::CoordinatorMessage message;
  *message.mutable_fault() = std::move(fault);
  announced_loss_ = Seal(std::move(message));
  Broadcast(announced_loss_);
}

void Generation::WeighCharge(absl::Duration now) {
  Fault fault = charge_->fault;
  const absl::Duration age = now - charge_->since;
  const Attendee& accused = ranks_[fault.rank()];
  if (fault.kind() == Fault::CUT_OFF) {
    // It has not reached this coordinator either.
    for (const int rank : {fault.rank(), fault.witness()}) {
      if (ranks_[rank].state != State::kReturning) continue;
      Lose(rank, fault.cause(), now);
      return;
    }
  }
  if (fault.kind() == Fault::FAILED) {
    // A rank that cannot connect to a dead peer may be heard first.
    if (age < kInFlight && (elastic() || options_.has_launcher)) return;
  } else if (fault.kind() != Fault::LEFT && attends(fault.rank())) {
    if (accused_lives_ || accused.last_heard > charge_->since + kInFlight) {
      fault.set_kind(Fault::CUT_OFF);
    } else if (age < kDefenceWait) {
      return;
    } else if (fault.kind() == Fault::CUT_OFF) {
      Lose(fault.rank(),
           DescribeSilence(absl::ToInt64Seconds(now - accused.last_heard)),
           now);
      return;
    }
  }
  Judge(fault, now);
}

std::string Generation::Word(const Fault& fault) const {
  return Describe(fault, ranks_[fault.rank()].member.host(),
                  ranks_[fault.witness()].member.host());
}

void Generation::Judge(const Fault& fault, absl::Duration now) {
  int culprit = fault.rank();
  // Where a group cannot connect, a newcomer has no state to lose.
  if (fault.kind() == Fault::FAILED && !fault.has_operation() &&
      !ranks_[culprit].newcomer && ranks_.back().newcomer) {
    culprit = size() - 1;
  }
  PassVerdict({.verdict = Word(fault), .culprit = ranks_[culprit].stream}, now);
}

void Generation::PassVerdict(Sentence sentence, absl::Duration now) {
  if (verdict_) return;
  ++outbox_.failures;
  proto::CoordinatorMessage message;
  message.mutable_verdict()->set_message(sentence.verdict);
  verdict_ = Seal(std::move(message));
  Broadcast(verdict_);
  report_deadline_ = now + kReportWait;
  sentence_ = std::move(sentence);
}

void Generation::Conclude(absl::Duration now) {
  if (!failed() || std::exchange(reported_, true)) return;
  outbox_.notes.push_back(
      {.reader = Note::Reader::kFailureReport,
       .text = absl::StrCat(
           verdict_ ? verdict_->verdict().message() : Word(FirstLoss()), "\n",
           Diagnosis(ranks_, negotiation_, now).Histories())});
}

}  // namespace halay::coordinator
