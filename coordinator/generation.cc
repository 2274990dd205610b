// A generation at work. generation_verdict.cc has how it fails.

#include "coordinator/generation.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "coordinator/attendee.h"
#include "coordinator/diagnosis.h"
#include "coordinator/options.h"
#include "coordinator/outbox.h"
#include "proto/coordinator.pb.h"
#include "runtime/launch_contract.h"

namespace halay::coordinator {
namespace {

using State = Attendee::State;

constexpr int kSequencer = 0;

}  // namespace

Generation::Generation(const Options& options, uint64_t incarnation,
                       uint64_t number, Outbox& outbox)
    : options_(options),
      incarnation_(incarnation),
      origin_(incarnation),
      number_(number),
      outbox_(outbox),
      ranks_(options.size),
      negotiation_(options.size, options.fusion_threshold),
      stalls_(options) {
  for (int rank = 0; rank < size(); ++rank) {
    ranks_[rank].slot = elastic() ? -1 : rank;
  }
}

void Generation::Seat(StreamId stream, int rank,
                      const proto::Registration& request, absl::Duration now) {
  Attendee& attendee = ranks_[rank];
  attendee.state = State::kPresent;
  attendee.stream = stream;
  attendee.slot = request.rank();
  attendee.newcomer = !request.has_group();
  attendee.member = request.member();
  attendee.last_heard = now;
  attendee.decisions_sent = 0;
  ++attending_;
}

void Generation::Register(StreamId stream, int rank,
                          const proto::Registration& request,
                          absl::Duration now) {
  Seat(stream, rank, request, now);
  ++registered_;
  start_deadline_ =
      std::min(start_deadline_, now + absl::Milliseconds(request.timeout_ms()));
  if (verdict_) {
    Send(rank, verdict_);
  } else if (started() && !loss_) {
    Welcome(now);
  }
}

void Generation::Inherit(uint64_t origin, absl::Duration now) {
  origin_ = origin;
  registered_ = size();
  for (Attendee& rank : ranks_) {
    rank.state = State::kReturning;
    rank.last_heard = now;
  }
  welcomed_ = true;
}

absl::Status Generation::Return(StreamId stream,
                                const proto::Registration& request,
                                absl::Duration now) {
  const int rank = request.group().rank();
  const State before = ranks_[rank].state;
  if (before == State::kLeft) {
    return absl::FailedPreconditionError(
        absl::StrCat("rank ", rank, " has left its group"));
  }
  if (rank == kSequencer && before == State::kReturning) {
    const proto::Legacy& legacy = request.legacy();
    if (absl::Status status = negotiation_.Inherit(legacy); !status.ok()) {
      return status;
    }
    for (int other = 0; other < std::min(size(), legacy.hosts_size());
         ++other) {
      ranks_[other].member.set_host(legacy.hosts(other));
    }
  }
  Seat(stream, rank, request, now);
  // Decisions may have been lost with its stream, so a loss is not undone.
  if (before == State::kLost) ranks_[rank].state = before;
  proto::CoordinatorMessage terms = Terms();
  Send(rank, Seal(std::move(terms)));
  if (verdict_ || announced_loss_) {
    Send(rank, verdict_ ? verdict_ : announced_loss_);
  }
  asked_to_regroup_ = false;
  stalls_.NoteChange();
  return absl::OkStatus();
}

void Generation::Excuse(int rank) {
  if (rank >= 0 && rank < size() && ranks_[rank].state == State::kReturning) {
    ranks_[rank].state = State::kLeft;
  }
}

void Generation::Receive(int rank, const proto::RankMessage& message,
                         absl::Duration now) {
  ranks_[rank].last_heard = now;
  if (const absl::Status status = Handle(rank, message, now); !status.ok()) {
    Expel(rank, status, now);
  }
  Deliberate(now);
}

void Generation::Expel(int rank, const absl::Status& cause,
                       absl::Duration now) {
  Close(rank, cause);
  Lose(rank, cause.message(), now);
  Deliberate(now);
}

void Generation::AskToRegroup() {
  if (verdict_ || std::exchange(asked_to_regroup_, true)) return;
  proto::CoordinatorMessage message;
  message.mutable_regroup();
  Broadcast(Seal(std::move(message)));
}

absl::Status Generation::Handle(int rank, const proto::RankMessage& message,
                                absl::Duration now) {
  // Heartbeats begin before the welcome. They, or a leave, may cross it.
  const bool early =
      message.incarnation() == 0 &&
      (message.has_heartbeat() || (message.has_leave() && welcomed_));
  if (!early && (!welcomed_ || message.incarnation() != incarnation_)) {
    return absl::FailedPreconditionError(
        "it sent a message that is not meant for this coordinator");
  }
  switch (message.body_case()) {
    case proto::RankMessage::kReadiness:
      return Negotiate(rank, message.readiness());
    case proto::RankMessage::kHeartbeat: {
      if (message.heartbeat().has_pulse()) {
        TakePulse(rank, message.heartbeat().pulse(), now);
      }
      proto::CoordinatorMessage answer;
      answer.mutable_heartbeat();
      Send(rank, Seal(std::move(answer)));
      return absl::OkStatus();
    }
    case proto::RankMessage::kFault:
      return HearCharge(rank, message.fault(), now);
    case proto::RankMessage::kLeave:
      if (message.leave().has_pulse()) {
        TakePulse(rank, message.leave().pulse(), now);
      }
      Close(rank, absl::OkStatus());
      if (ranks_[rank].state == State::kPresent) {
        ranks_[rank].state = State::kLeft;
      }
      stalls_.NoteChange();
      return absl::OkStatus();
    default:
      return absl::InvalidArgumentError("it sent an unexpected message");
  }
}

absl::Status Generation::Negotiate(int rank,
                                   const proto::Readiness& readiness) {
  if (verdict_) return absl::OkStatus();
  stalls_.NoteChange();
  negotiation_.Learn(readiness.joiners());
  for (const proto::Request& request : readiness.requests()) {
    if (absl::Status status = negotiation_.Add(rank, request); !status.ok()) {
      return status;
    }
  }
  proto::CoordinatorMessage message;
  *message.mutable_decisions() = negotiation_.TakeDecisions();
  if (!message.decisions().decisions().empty()) {
    outbox_.decisions += message.decisions().decisions_size();
    ++ranks_[kSequencer].decisions_sent;
    Send(kSequencer, Seal(std::move(message)));
  }
  return absl::OkStatus();
}

void Generation::TakePulse(int rank, const proto::Pulse& pulse,
                           absl::Duration now) {
  Attendee& attendee = ranks_[rank];
  const bool stood_otherwise = pulse.standing() != attendee.pulse().standing();
  const bool changed = attendee.TakePulse(pulse, now) || stood_otherwise;
  if (changed) stalls_.NoteChange();
  stalls_.NotePulse(rank, changed);
  for (const int departed : pulse.departed()) Excuse(departed);
}

proto::CoordinatorMessage Generation::Terms() const {
  proto::CoordinatorMessage message;
  proto::Welcome& welcome = *message.mutable_welcome();
  welcome.set_fusion_threshold(options_.fusion_threshold);
  welcome.set_below_minimum(size() < options_.min_size);
  welcome.set_heartbeat_timeout_s(options_.heartbeat_timeout_s);
  welcome.set_restart_timeout_s(options_.restart_timeout_s);
  return message;
}

void Generation::Welcome(absl::Duration now) {
  welcomed_ = true;
  proto::Directory directory;
  for (Attendee& rank : ranks_) {
    *directory.add_members() = rank.member;
    rank.last_heard = now;
  }
  proto::CoordinatorMessage message = Terms();
  message.mutable_welcome()->set_directory(directory.SerializeAsString());
  outbox_.notes.push_back({.reader = Note::Reader::kLauncher,
                           .text = absl::StrCat(kGroupNotice, " ", size())});
  if (!elastic()) {
    Broadcast(Seal(std::move(message)));
    return;
  }
  proto::Group& group = *message.mutable_welcome()->mutable_group();
  group.set_origin(origin_);
  group.set_number(number_);
  group.set_size(size());
  for (int rank = 0; rank < size(); ++rank) {
    group.set_rank(rank);
    Send(rank, Seal(message));
  }
}

void Generation::Inspect(proto::JobStatus& status, absl::Duration now) const {
  Diagnosis diagnosis(ranks_, negotiation_, now);
  for (int rank = 0; rank < size(); ++rank) {
    proto::RankStatus& shown = *status.add_ranks() =
        ranks_[rank].Status(welcomed_, now);
    shown.set_rank(rank);
    if (ranks_[rank].state == State::kPresent) {
      shown.set_waits_for(diagnosis.WaitsFor(rank));
    }
  }
  status.set_group(number_);
  if (verdict_) status.set_verdict(verdict_->verdict().message());
}

SharedMessage Generation::Seal(proto::CoordinatorMessage message) const {
  message.set_incarnation(incarnation_);
  return std::make_shared<proto::CoordinatorMessage>(std::move(message));
}

void Generation::Send(int rank, const SharedMessage& message) {
  if (const std::optional<StreamId> stream = ranks_[rank].stream) {
    outbox_.deliveries.push_back({.stream = *stream, .content = message});
  }
}

void Generation::Broadcast(const SharedMessage& message) {
  for (int rank = 0; rank < size(); ++rank) Send(rank, message);
}

void Generation::Close(int rank, absl::Status status) {
  outbox_.deliveries.push_back(
      {.stream = *ranks_[rank].stream, .content = std::move(status)});
  ranks_[rank].stream.reset();
  --attending_;
}

}  // namespace halay::coordinator
