#include "coordinator/lobby.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "coordinator/describe.h"
#include "coordinator/options.h"
#include "coordinator/outbox.h"
#include "coordinator/printable.h"
#include "proto/coordinator.pb.h"
#include "runtime/launch_contract.h"

namespace halay::coordinator {
namespace {

absl::Status Finished() {
  return absl::OutOfRangeError("the job has finished");
}

absl::Status Retired() {
  return absl::OutOfRangeError("the job goes on without this rank");
}

absl::Status Evicted(std::string_view why) {
  return absl::AbortedError(absl::StrCat("this rank was evicted: ", why));
}

}  // namespace

bool Lobby::Slot::Holds(const proto::Registration& other) const {
  return other.process_incarnation() == request.process_incarnation() &&
         other.member().pid() == request.member().pid() &&
         other.member().host() == request.member().host();
}

Lobby::Lobby(const Options& options, Outbox& outbox)
    : options_(options), outbox_(outbox) {
  for (int slot = 0; slot < options.size; ++slot) {
    slots_[slot].request.set_rank(slot);
  }
}

absl::Status Lobby::Screen(const Slot& slot,
                           const proto::Registration& request) const {
  const uint64_t own = request.process_incarnation();
  const uint64_t known = slot.request.process_incarnation();
  if (own < known || (slot.ended && own <= *slot.ended)) {
    return absl::AbortedError(absl::StrCat(
        "incarnation ", own, " of rank ", request.rank(),
        " is stale: it has ended, or a later one has taken its place"));
  }
  if (slot.Holds(request)) {
    return slot.eviction.empty() ? absl::OkStatus() : Evicted(slot.eviction);
  }
  if (own == known && slot.stream) {
    return absl::AlreadyExistsError(
        absl::StrCat("rank ", request.rank(), " has already joined, from host ",
                     Printable(slot.request.member().host())));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<StreamId>> Lobby::Admit(
    StreamId stream, const proto::Registration& request, absl::Duration now) {
  Slot& slot =
      slots_.try_emplace(request.rank(), Slot{.state = Slot::State::kGone})
          .first->second;
  if (absl::Status status = Screen(slot, request); !status.ok()) return status;
  const std::optional<StreamId> displaced =
      slot.state == Slot::State::kMember ? slot.stream : std::nullopt;
  Vacate(slot,
         absl::AbortedError("a later process has taken this rank's place"));
  slot.request = request;
  slot.request.clear_legacy();
  slot.eviction.clear();
  number_ = std::max(number_, request.group().number());
  if (!request.returns()) {
    if (!closure_.ok()) return closure_;
    if (slot.retired == request.process_incarnation()) return Retired();
  }

  slot.state = request.returns() ? Slot::State::kMember : Slot::State::kWaiting;
  slot.stream = stream;
  slot.admitted = slot.last_heard = now;
  streams_[stream] = request.rank();
  // Once the job has run, whoever is alive comes at once.
  deadline_ = std::min(
      deadline_,
      now + (request.has_group() ? absl::Seconds(options_.heartbeat_timeout_s)
                                 : absl::Milliseconds(request.timeout_ms())));
  return displaced;
}

Lobby::Slot* Lobby::SlotOf(StreamId stream) {
  const auto found = streams_.find(stream);
  return found == streams_.end() ? nullptr : &slots_[found->second];
}

bool Lobby::IsWaiting(StreamId stream) const {
  const auto found = streams_.find(stream);
  return found != streams_.end() &&
         slots_.at(found->second).state == Slot::State::kWaiting;
}

void Lobby::Vacate(Slot& slot, const absl::Status& why) {
  if (slot.stream) {
    // A member's stream is its generation's to end.
    if (slot.state == Slot::State::kWaiting) {
      outbox_.deliveries.push_back({.stream = *slot.stream, .content = why});
    }
    streams_.erase(*slot.stream);
  }
  slot.stream.reset();
  slot.state = Slot::State::kGone;
}

void Lobby::Hear(StreamId stream, absl::Duration now) {
  if (Slot* slot = SlotOf(stream)) slot->last_heard = now;
}

void Lobby::NoteLeave(StreamId stream, bool regroups) {
  Slot* slot = SlotOf(stream);
  if (slot == nullptr) return;
  Vacate(*slot, absl::OkStatus());
  if (regroups) {
    slot->state = Slot::State::kMember;
  } else {
    Close(Finished());
  }
}

void Lobby::Disconnect(StreamId stream) {
  if (Slot* slot = SlotOf(stream)) Vacate(*slot, absl::CancelledError());
}

void Lobby::Evict(StreamId stream, std::string_view why) {
  if (Slot* slot = SlotOf(stream)) Evict(*slot, why);
}

void Lobby::Evict(Slot& slot, std::string_view why) {
  slot.eviction = why;
  Vacate(slot, Evicted(why));
  outbox_.notes.push_back(
      {.reader = Note::Reader::kLauncher,
       .text = absl::StrCat(kEvictNotice, " ", slot.request.rank(), " ",
                            slot.request.process_incarnation(), " ", why)});
}

void Lobby::Close(const absl::Status& why) {
  closure_.Update(why);
  for (auto& [number, slot] : slots_) {
    if (slot.state == Slot::State::kWaiting) Vacate(slot, closure_);
  }
}

bool Lobby::NoteEnding(int slot_number, uint64_t incarnation, bool succeeded) {
  Slot& slot = slots_[slot_number];
  slot.ended = std::max(slot.ended.value_or(0), incarnation);
  if (succeeded && slot.retired != incarnation) Close(Finished());
  if (incarnation < slot.request.process_incarnation()) return false;
  Vacate(slot, absl::AbortedError("this rank's process has ended"));
  return true;
}

void Lobby::Retire(int slot_number, uint64_t incarnation) {
  Slot& slot =
      slots_.try_emplace(slot_number, Slot{.state = Slot::State::kGone})
          .first->second;
  slot.retired = incarnation;
  if (slot.state == Slot::State::kWaiting &&
      slot.request.process_incarnation() == incarnation) {
    Vacate(slot, Retired());
  }
}

void Lobby::Tick(absl::Duration now) {
  for (auto& [number, slot] : slots_) {
    if (slot.state == Slot::State::kExpected) {
      if (now >= deadline_) slot.state = Slot::State::kGone;
    } else if (slot.state != Slot::State::kGone &&
               now - slot.last_heard >
                   absl::Seconds(options_.heartbeat_timeout_s)) {
      Evict(slot, DescribeSilence(options_.heartbeat_timeout_s));
    }
  }
  CheckLaggards(now);
}

void Lobby::CheckLaggards(absl::Duration now) {
  // A newcomer waits for the end of a step, which is no one's fault.
  absl::Duration longest;
  for (const auto& [number, slot] : slots_) {
    if (slot.state == Slot::State::kWaiting && slot.request.has_group() &&
        slot.request.group().number() == number_) {
      longest = std::max(longest, now - slot.admitted);
    }
  }
  if (longest < warned_at_) warned_at_ = absl::ZeroDuration();
  const bool evicts = options_.stall_timeout_s > 0 &&
                      longest >= absl::Seconds(options_.stall_timeout_s);
  const bool warns =
      options_.stall_warning_s > 0 &&
      longest >=
          std::max(absl::Seconds(options_.stall_warning_s), 2 * warned_at_);
  if (!evicts && !warns) return;
  warned_at_ = longest;
  for (auto& [number, slot] : slots_) {
    if (slot.state != Slot::State::kMember) continue;
    const std::string text = absl::StrCat(
        "the process started as rank ", number, " on host ",
        Printable(slot.request.member().host()),
        " has kept the next group waiting for ", absl::ToInt64Seconds(longest),
        " s", evicts ? ", past --stall_timeout" : "");
    ++(evicts ? outbox_.failures : outbox_.warnings);
    outbox_.notes.push_back({.text = evicts ? text : "warning: " + text});
    if (evicts) Evict(slot, text);
  }
}

std::vector<Lobby::Candidate> Lobby::TakeGroup() {
  std::vector<Candidate> group;
  if (std::ranges::any_of(slots_, [](const auto& entry) {
        return entry.second.state == Slot::State::kExpected ||
               entry.second.state == Slot::State::kMember;
      })) {
    return group;
  }
  for (auto& [number, slot] : slots_) {
    if (slot.state != Slot::State::kWaiting) continue;
    slot.state = Slot::State::kMember;
    group.push_back({.stream = *slot.stream, .request = slot.request});
  }
  // Those of the latest group first, in the order that they had there.
  std::ranges::stable_sort(group, {}, [](const Candidate& candidate) {
    const proto::Group& last = candidate.request.group();
    return std::tuple(~last.number(), last.rank());
  });
  if (!group.empty()) ++number_;
  return group;
}

bool Lobby::wants_regroup() const {
  return std::ranges::any_of(slots_, [&](const auto& entry) {
    const Slot& slot = entry.second;
    return slot.state == Slot::State::kWaiting ||
           (slot.state == Slot::State::kMember &&
            (!closure_.ok() ||
             slot.retired == slot.request.process_incarnation()));
  });
}

void Lobby::Inspect(proto::JobStatus& status, absl::Duration now) const {
  for (const auto& [number, slot] : slots_) {
    const bool waits = slot.state == Slot::State::kWaiting;
    if (!waits && slot.state != Slot::State::kExpected) continue;
    proto::RankStatus& shown = *status.add_ranks();
    shown.set_rank(-1);
    shown.set_slot(number);
    if (!waits) continue;
    shown.set_state(proto::RankStatus::JOINING);
    shown.set_host(slot.request.member().host());
    shown.set_pid(slot.request.member().pid());
    shown.set_waits_for("the next group");
    shown.set_silent_seconds(absl::ToDoubleSeconds(now - slot.last_heard));
  }
}

}  // namespace halay::coordinator
