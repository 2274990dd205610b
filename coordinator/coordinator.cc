#include "coordinator/coordinator.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "coordinator/describe.h"
#include "coordinator/generation.h"
#include "coordinator/lobby.h"
#include "coordinator/options.h"
#include "coordinator/outbox.h"
#include "coordinator/printable.h"
#include "proto/coordinator.pb.h"
#include "runtime/launch_contract.h"

namespace halay::coordinator {
namespace {

// A longer gap between two events means that the coordinator did not run.
constexpr absl::Duration kLongestGap = absl::Seconds(2);
constexpr size_t kMaxGenerations = 1024;

}  // namespace

Coordinator::Coordinator(const Options& options, uint64_t incarnation,
                         Clock clock)
    : options_(options),
      next_incarnation_(incarnation),
      clock_(std::move(clock)),
      last_reading_(clock_()) {
  if (options.min_size > 0) lobby_.emplace(options, outbox_);
}

void Coordinator::Receive(StreamId stream, const proto::RankMessage& message) {
  AdvanceUptime();
  if (lobby_) lobby_->Hear(stream, uptime_);
  if (const auto known = seats_.find(stream); known != seats_.end()) {
    const auto [generation, rank] = known->second;
    const bool failed = generation->failed();
    generation->Receive(rank, message, uptime_);
    if (generation->attends(rank)) {
      // Heartbeats and negotiations are many, and change nothing else.
      if (failed == generation->failed() && !message.has_fault()) return;
    } else if (lobby_ && message.has_leave()) {
      lobby_->NoteLeave(stream, message.leave().regroups());
    } else if (lobby_) {
      lobby_->Disconnect(stream);
    }
    if (!generation->attends(rank)) seats_.erase(stream);
  } else if (lobby_ && lobby_->IsWaiting(stream)) {
    ReceiveInLobby(stream, message);
    if (message.has_heartbeat()) return;
  } else if (absl::Status status =
                 message.has_registration()
                     ? Register(stream, message.registration())
                     : absl::FailedPreconditionError(
                           "a rank must register first");
             !status.ok()) {
    outbox_.deliveries.push_back(
        {.stream = stream, .content = std::move(status)});
  }
  Settle();
}

void Coordinator::ReceiveInLobby(StreamId stream,
                                 const proto::RankMessage& message) {
  if (!message.has_heartbeat()) {
    lobby_->Disconnect(stream);
    return;
  }
  auto answer = std::make_shared<proto::CoordinatorMessage>();
  answer->mutable_heartbeat();
  outbox_.deliveries.push_back(
      {.stream = stream, .content = std::move(answer)});
}

void Coordinator::Disconnect(StreamId stream) {
  AdvanceUptime();
  if (lobby_) lobby_->Disconnect(stream);
  if (const auto seat = seats_.extract(stream)) {
    seat.mapped().generation->Disconnect(seat.mapped().rank, uptime_);
  }
  Settle();
}

void Coordinator::ReceiveNotice(std::string_view notice) {
  AdvanceUptime();
  const std::vector<std::string_view> words =
      absl::StrSplit(notice, absl::MaxSplits(' ', 4));
  int slot = 0;
  uint64_t incarnation = 0;
  if (words.size() < 3 || !absl::SimpleAtoi(words[1], &slot) || slot < 0 ||
      slot >= (lobby_ ? kMaxRanks : options_.size) ||
      !absl::SimpleAtoi(words[2], &incarnation)) {
    return;
  }
  if (words[0] == kEndedNotice && words.size() == 5) {
    NoteEnding(slot, incarnation, words[3] == "0", words[4]);
  } else if (words[0] == kRetireNotice && lobby_) {
    lobby_->Retire(slot, incarnation);
  }
  Settle();
}

void Coordinator::NoteEnding(int slot, uint64_t incarnation, bool succeeded,
                             std::string_view how) {
  if (!lobby_) {
    endings_[slot] = {.succeeded = succeeded, .how = std::string(how)};
  } else if (!lobby_->NoteEnding(slot, incarnation, succeeded)) {
    return;
  }
  for (Generation& generation : generations_) {
    for (int rank = 0; rank < generation.size(); ++rank) {
      const Attendee& attendee = generation.attendee(rank);
      if (attendee.slot != slot || !attendee.ending.empty()) continue;
      if (attendee.stream) seats_.erase(*attendee.stream);
      if (succeeded) generation.Excuse(rank);
      generation.NoteEnding(rank, how, uptime_);
    }
  }
}

void Coordinator::Tick() {
  AdvanceUptime();
  for (Generation& generation : generations_) generation.Tick(uptime_);
  if (lobby_) lobby_->Tick(uptime_);
  Settle();
}

void Coordinator::Conclude() {
  for (Generation& generation : generations_) generation.Conclude(uptime_);
}

absl::Status Coordinator::Check(const proto::Registration& request) const {
  const int rank = request.rank();
  if (request.elastic() != lobby_.has_value()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "rank ", rank, lobby_ ? " is not elastic" : " is elastic",
        ", and the job ", lobby_ ? "is" : "is not", "; ", kElasticVariable,
        "=1 goes with the coordinator's --min_size"));
  }
  if (!lobby_ && request.size() != options_.size) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank ", rank, " expects a job of size ", request.size(),
                     ", but this one has size ", options_.size));
  }
  const int size = lobby_ ? kMaxRanks : options_.size;
  if (rank < 0 || rank >= size) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no rank ", rank, " in a job of size ", size));
  }
  if (request.member().ByteSizeLong() > kMaxAddressBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the host and address of rank ", rank, " take more than ",
                     kMaxAddressBytes, " bytes"));
  }
  if (generations_.size() >= kMaxGenerations) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the job has ", kMaxGenerations, " sessions open at once"));
  }
  const proto::Group& group = request.group();
  // Half of the range is left, so that counting on cannot overflow.
  if (group.number() >= UINT64_MAX / 2) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank ", rank, " was in a group that cannot exist"));
  }
  const bool fits = lobby_
                        ? group.number() > 0 && group.size() <= kMaxRanks &&
                              group.rank() >= 0 && group.rank() < group.size()
                        : group.size() == size && group.rank() == rank;
  if (request.returns() && !fits) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank ", rank, " returns to a group of another job"));
  }
  return absl::OkStatus();
}

absl::Status Coordinator::Register(StreamId stream,
                                   const proto::Registration& request) {
  if (absl::Status status = Check(request); !status.ok()) return status;
  if (!lobby_) {
    return request.returns() ? Return(stream, request)
                             : JoinNext(stream, request);
  }
  const absl::StatusOr<std::optional<StreamId>> displaced =
      lobby_->Admit(stream, request, uptime_);
  if (!displaced.ok()) return displaced.status();
  if (*displaced) {
    Expel(**displaced, absl::AbortedError("it has registered again"));
  }
  if (!request.returns()) return absl::OkStatus();
  absl::Status status = Return(stream, request);
  if (!status.ok()) lobby_->Disconnect(stream);
  return status;
}

absl::Status Coordinator::JoinNext(StreamId stream,
                                   const proto::Registration& request) {
  const int rank = request.rank();
  auto generation = generations_.begin();
  for (; generation != generations_.end() && generation->registered(rank);
       ++generation) {
    if (generation->attends(rank)) {
      return absl::AlreadyExistsError(
          absl::StrCat("rank ", rank, " has already joined, from host ",
                       Printable(generation->attendee(rank).member.host())));
    }
    generation->Excuse(rank);
  }
  if (generation == generations_.end()) {
    generation = generations_.emplace(generation, options_, next_incarnation_++,
                                      /*number=*/0, outbox_);
    for (const auto& [gone, ending] : endings_) {
      generation->NoteEnding(gone, ending.how, uptime_);
    }
  }
  seats_[stream] = {.generation = &*generation, .rank = rank};
  generation->Register(stream, rank, request, uptime_);
  return absl::OkStatus();
}

absl::Status Coordinator::Return(StreamId stream,
                                 const proto::Registration& request) {
  const proto::Group& group = request.group();
  auto generation =
      std::ranges::find(generations_, group.origin(), &Generation::origin);
  if (generation == generations_.end()) {
    Options options = options_;
    options.size = group.size();
    // It began before any that this coordinator has begun.
    generation =
        generations_.emplace(generations_.begin(), options, next_incarnation_++,
                             lobby_ ? group.number() : 0, outbox_);
    generation->Inherit(group.origin(), uptime_);
    for (const auto& [gone, ending] : endings_) {
      if (ending.succeeded) generation->Excuse(gone);
      generation->NoteEnding(gone, ending.how, uptime_);
    }
  }
  if (!generation->started() || generation->size() != group.size()) {
    return absl::InvalidArgumentError("that group is not as the rank says");
  }
  if (const std::optional<StreamId> old =
          generation->attendee(group.rank()).stream) {
    Expel(*old, absl::AbortedError("its connection to the coordinator broke"));
  }
  absl::Status status = generation->Return(stream, request, uptime_);
  if (status.ok()) {
    seats_[stream] = {.generation = &*generation, .rank = group.rank()};
  }
  return status;
}

void Coordinator::Expel(StreamId stream, const absl::Status& cause) {
  if (lobby_) lobby_->Disconnect(stream);
  if (const auto seat = seats_.extract(stream)) {
    seat.mapped().generation->Expel(seat.mapped().rank, cause, uptime_);
  }
}

void Coordinator::Settle() {
  for (Generation& generation : generations_) {
    const std::optional<Generation::Sentence> sentence =
        generation.TakeSentence();
    if (sentence && lobby_) {
      outbox_.notes.push_back({.text = sentence->verdict});
      if (sentence->culprit)
        lobby_->Evict(*sentence->culprit, sentence->verdict);
      if (sentence->is_final)
        lobby_->Close(absl::AbortedError(sentence->verdict));
    }
    if (generation.over()) generation.Conclude(uptime_);
  }
  generations_.remove_if([](const Generation& each) { return each.over(); });
  if (!lobby_) return;
  FormGroup();
  if (!lobby_->wants_regroup()) return;
  for (Generation& generation : generations_) generation.AskToRegroup();
}

void Coordinator::FormGroup() {
  const std::vector<Lobby::Candidate> group = lobby_->TakeGroup();
  if (group.empty()) return;
  Options options = options_;
  options.size = static_cast<int>(group.size());
  Generation& generation = generations_.emplace_back(
      options, next_incarnation_++, lobby_->number(), outbox_);
  std::vector<int> slots;
  for (int rank = 0; rank < options.size; ++rank) {
    const auto& [stream, request] = group[rank];
    seats_[stream] = {.generation = &generation, .rank = rank};
    generation.Register(stream, rank, request, uptime_);
    slots.push_back(request.rank());
  }
  if (lobby_->number() == 1) return;
  outbox_.notes.push_back(
      {.text =
           absl::StrCat("group ", lobby_->number(), " has size ", options.size,
                        "; its ranks were started as ", ListRanks(slots))});
}

proto::JobStatus Coordinator::Inspect() const {
  proto::JobStatus status;
  // An evicted rank may linger in an old one, and a fast rank be in a new one.
  if (lobby_ && !generations_.empty()) {
    generations_.back().Inspect(status, uptime_);
  } else if (!generations_.empty()) {
    generations_.front().Inspect(status, uptime_);
  } else if (!lobby_) {
    for (int rank = 0; rank < options_.size; ++rank) {
      proto::RankStatus& shown = *status.add_ranks();
      shown.set_rank(rank);
      shown.set_slot(rank);
    }
  }
  if (lobby_) {
    lobby_->Inspect(status, uptime_);
    status.set_group(lobby_->number());
  }
  status.set_elastic(lobby_.has_value());
  status.set_min_size(options_.min_size);
  status.set_uptime_seconds(absl::ToDoubleSeconds(uptime_));
  status.set_decisions(outbox_.decisions);
  status.set_failures(outbox_.failures);
  status.set_warnings(outbox_.warnings);
  return status;
}

void Coordinator::AdvanceUptime() {
  const absl::Time now = clock_();
  uptime_ += std::clamp(now - std::exchange(last_reading_, now),
                        absl::ZeroDuration(), kLongestGap);
}

}  // namespace halay::coordinator
