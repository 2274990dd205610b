// What a rank says and asks. replay_orders.cc has what it is told.

#include "runtime/replay.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "coordinator/describe.h"
#include "coordinator/operation_key.h"
#include "proto/coordinator.pb.h"
#include "proto/peer.pb.h"
#include "runtime/ballot_box.h"
#include "runtime/collective.h"
#include "runtime/plan.h"
#include "runtime/request.h"
#include "runtime/roster.h"

namespace halay {
namespace {

absl::Status JoinedError() {
  return absl::FailedPreconditionError(
      "this rank has joined, and can start nothing until all ranks have");
}

}  // namespace

Replay::Replay(const Options& options)
    : options_(options),
      roster_(options.rank, options.size, options.fan_out),
      ballots_(roster_, plan_),
      to_children_(roster_.children().size()) {
  if (options.rank != 0) return;
  sequencer_.emplace(roster_, plan_, options.fusion_threshold,
                     [this](const proto::Order& order) { Apply(order); });
}

void Replay::Submit(Ticket ticket, Request request) {
  Key key = {.process_set = request.process_set,
             .name = std::move(request.name)};
  if (absl::Status status = Admit(key); !status.ok()) {
    effects_.results.emplace_back(ticket, std::move(status));
    return;
  }
  if (key.name.empty()) key.position = roster_.TakePosition(key.process_set);
  const auto [entry, is_new] = waiting_.try_emplace(std::move(key));
  if (!is_new) {
    effects_.results.emplace_back(
        ticket, absl::InvalidArgumentError(
                    absl::StrCat(coordinator::Describe(entry->first.ToId()),
                                 " is in flight already")));
    return;
  }
  entry->second = {.ticket = ticket,
                   .signature = std::move(request.signature),
                   .bytes = request.bytes,
                   .rows = std::move(request.rows)};
  Route(entry->first, entry->second);
}

void Replay::Join(Ticket ticket) {
  if (join_) {
    effects_.results.emplace_back(ticket, JoinedError());
    return;
  }
  join_ = ticket;
  join_notice_due_ = true;
}

void Replay::OnPeerMessage(int from, const proto::PeerMessage& message) {
  for (const proto::Vote& vote : message.votes()) {
    ballots_.Count({.process_set = vote.process_set(),
                    .topic = vote.topic(),
                    .slot = vote.slot(),
                    .rows = {vote.rows().begin(), vote.rows().end()}},
                   roster_.BranchOf(from));
  }
  for (const proto::Join& join : message.joins())
    *to_parent_.add_joins() = join;
  for (const proto::Order& order : message.orders()) Apply(order);
  for (const proto::Ending& ending : message.goodbye()) {
    roster_.NoteEnding(ending);
  }
}

void Replay::OnDecisions(uint64_t incarnation,
                         const proto::Decisions& decisions) {
  if (!sequencer_ || !coordinator_.ok()) return;
  for (const proto::Decision& decision : decisions.decisions()) {
    sequencer_->OnDecision(incarnation, decision);
  }
}

void Replay::OnCoordinatorLost(std::string_view cause) {
  // Another rank cannot know which decisions reached the sequencer.
  if (!sequencer_ || !coordinator_.ok()) return;
  // What it accepted last must not fail with the rest.
  sequencer_->OrderLaunches();
  proto::Order order;
  order.set_coordinator_lost(cause);
  Apply(order);
}

void Replay::OnCoordinatorBack(uint64_t incarnation) {
  heard_coordinator_ = incarnation;
  if (!sequencer_) {
    RequestAgain();
    return;
  }
  // What the last one accepted must not be requested again.
  sequencer_->OrderLaunches();
  proto::Order order;
  order.set_coordinator_back(incarnation);
  Apply(order);
}

proto::Legacy Replay::Legacy() const {
  proto::Legacy legacy;
  for (const auto& [number, set] : roster_.sets()) {
    if (number <= kWorld) continue;
    proto::ProcessSet& told = *legacy.add_sets();
    told.set_number(number);
    told.mutable_ranks()->Assign(set.ranks.begin(), set.ranks.end());
  }
  legacy.set_last_set(last_set_);
  legacy.set_last_bucket(last_bucket_);
  return legacy;
}

Replay::Effects& Replay::Flush() {
  if (sequencer_) Sequence();
  if (roster_.any_ending()) Strand();
  if (!sequencer_) Report();
  for (size_t i = 0; i < to_children_.size(); ++i) {
    if (to_children_[i].orders().empty()) continue;
    Post(roster_.children()[i], to_children_[i]);
  }
  TellJoiners();

  // The two change places, so that the lists keep their memory.
  const auto pass = [](auto& from, auto& to) {
    to.clear();
    to.swap(from);
  };
  pass(effects_.to_peers, flushed_.to_peers);
  pass(effects_.launches, flushed_.launches);
  pass(effects_.results, flushed_.results);
  pass(effects_.stranded, flushed_.stranded);
  flushed_.to_coordinator =
      std::exchange(effects_.to_coordinator, std::nullopt);
  return flushed_;
}

std::optional<int> Replay::JoinStrandedBy() const {
  return join_ ? roster_.EndedBy(kWorld) : std::nullopt;
}

std::optional<Replay::Key> Replay::Oldest(
    std::optional<int> process_set) const {
  const std::pair<const Key, Waiting>* oldest = nullptr;
  for (const auto& entry : waiting_) {
    if (process_set && entry.first.process_set != *process_set) continue;
    if (oldest == nullptr || entry.second.ticket < oldest->second.ticket) {
      oldest = &entry;
    }
  }
  if (oldest != nullptr) return oldest->first;
  if (join_ && !process_set) return Key{.process_set = coordinator::kJoins};
  return std::nullopt;
}

Replay::Backlog Replay::Pending(std::span<const Ticket> favoured,
                                size_t most) const {
  const Key join = {.process_set = coordinator::kJoins};
  std::vector<std::tuple<bool, Ticket, const Key*>> all;
  const auto add = [&](Ticket ticket, const Key& key) {
    all.emplace_back(std::ranges::count(favoured, ticket) == 0, ticket, &key);
  };
  for (const auto& [key, waiting] : waiting_) add(waiting.ticket, key);
  if (join_) add(*join_, join);
  Backlog backlog = {.count = all.size()};
  const std::span first = std::span(all).first(std::min(most, all.size()));
  std::ranges::partial_sort(all, all.begin() + std::ssize(first));
  for (const auto& [plain, ticket, key] : first) {
    backlog.keys.push_back(*key);
    if (!plain) ++backlog.favoured;
  }
  return backlog;
}

absl::Status Replay::Admit(const Key& key) const {
  if (join_) return JoinedError();
  const Roster::Set* set = roster_.Find(key.process_set);
  if (set == nullptr || (set->branches & Roster::kSelf) == 0) {
    return NoMemberError(options_.rank, key.process_set);
  }
  return absl::OkStatus();
}

void Replay::Route(const Key& key, Waiting& waiting) {
  if (key.process_set == coordinator::kSetChanges) {
    // These are never cached, so no peer can have voted for a slot.
    waiting.recalled = true;
    AskCoordinator(key);
    return;
  }
  const Plan::Entry* entry =
      plan_.Find(key.process_set, key.name, waiting.signature);

  if (!key.name.empty()) {
    if (entry == nullptr) {
      AskCoordinator(key);
    } else {
      // Peers may have submitted the cached signature, and would never go to
      // the coordinator of themselves. Voting for no slot gets it evicted.
      CastVote(key, waiting, TopicOfSlot(entry->slot),
               entry->signature == waiting.signature ? entry->slot : kNoSlot);
    }
    return;
  }

  if (entry == nullptr) {
    const auto [held, is_first] =
        held_.try_emplace({key.process_set, waiting.signature});
    if (!is_first) {
      held->second.push_back(key.position);
      return;
    }
    waiting.leads = true;
  }
  // Even an operation that goes to the coordinator votes, since a peer may
  // have submitted a cached signature at its position.
  CastVote(key, waiting, TopicOfPosition(key.position),
           entry == nullptr ? kNoSlot : entry->slot);
  if (entry == nullptr) AskCoordinator(key);
}

void Replay::CastVote(const Key& key, const Waiting& waiting, uint64_t topic,
                      uint64_t slot) {
  Vote vote = {.process_set = key.process_set, .topic = topic, .slot = slot};
  if (!waiting.rows.empty()) {
    proto::Rows& rows = vote.rows.emplace_back();
    rows.set_rank(options_.rank);
    rows.mutable_counts()->Assign(waiting.rows.begin(), waiting.rows.end());
  }
  ballots_.Count(std::move(vote), Roster::kSelf);
}

void Replay::AskCoordinator(const Key& key) {
  const auto found = waiting_.find(key);
  if (found == waiting_.end() || found->second.requested) return;
  Waiting& waiting = found->second;
  if (!coordinator_.ok()) {
    // Peers that voted for a slot need this rank until the recall.
    if (key.name.empty() && !waiting.recalled) return;
    End(key, absl::UnavailableError(
                 absl::StrCat(coordinator::Describe(key.ToId()),
                              " needs the coordinator, which was lost: ",
                              coordinator_.message())));
    return;
  }
  // The coordinator may still hold the request from the name's last use.
  if (roster_.EndedBy(key.process_set)) return;

  waiting.requested = true;
  ++open_requests_;
  ++negotiations_;
  SendRequest(key, waiting);
}

void Replay::RequestAgain() {
  effects_.to_coordinator.reset();
  told_joiners_ = 0;
  for (const Key& key : SortedKeys()) {
    const Waiting& waiting = waiting_.find(key)->second;
    if (waiting.requested) SendRequest(key, waiting);
  }
}

void Replay::SendRequest(const Key& key, const Waiting& waiting) {
  if (heard_coordinator_ != ordered_coordinator_) return;
  if (!effects_.to_coordinator) effects_.to_coordinator.emplace();
  proto::Request& request = *effects_.to_coordinator->add_requests();
  *request.mutable_operation() = key.ToId();
  request.mutable_signature()->ParseFromString(waiting.signature);
  request.set_bytes(waiting.bytes);
  request.mutable_rows()->Assign(waiting.rows.begin(), waiting.rows.end());
}

void Replay::End(const Key& key, absl::StatusOr<int> result) {
  if (const std::optional<Waiting> waiting = Retire(key)) {
    effects_.results.emplace_back(waiting->ticket, std::move(result));
  }
}

std::optional<Replay::Waiting> Replay::Retire(const Key& key) {
  const int set = key.process_set;  // `key` may lie in waiting_.
  const auto found = waiting_.find(key);
  if (found == waiting_.end()) return std::nullopt;
  std::optional<Waiting> waiting = std::move(found->second);
  waiting_.erase(found);
  if (waiting->requested) --open_requests_;
  if (join_) join_notice_due_ = true;
  if (waiting->leads) {
    const auto held = held_.extract({set, waiting->signature});
    for (const uint64_t position : held.mapped()) {
      const Key next = {.process_set = set, .position = position};
      Route(next, waiting_.find(next)->second);
    }
  }
  return waiting;
}

std::vector<Replay::Key> Replay::SortedKeys() const {
  std::vector<Key> keys;
  keys.reserve(waiting_.size());
  for (const auto& [key, waiting] : waiting_) keys.push_back(key);
  std::ranges::sort(keys);
  return keys;
}

void Replay::Strand() {
  const auto is_stranded = [this](const auto& entry) {
    return roster_.EndedBy(entry.first.process_set).has_value();
  };
  if (std::ranges::none_of(waiting_, is_stranded)) return;
  // In order, so that an operation goes before those that it holds.
  for (const Key& key : SortedKeys()) {
    if (const std::optional<int> by = roster_.EndedBy(key.process_set)) {
      effects_.stranded.push_back(
          {.ticket = Retire(key)->ticket, .key = key, .by = *by});
    }
  }
}

void Replay::AnnounceJoin() {
  if (!std::exchange(join_notice_due_, false)) return;
  proto::Join& join = *to_parent_.add_joins() = roster_.JoinNotice();
  for (const Key& key : SortedKeys()) {
    *join.mutable_joiner()->add_pending() = key.ToId();
  }
}

void Replay::Sequence() {
  // Orders release held operations and change who must vote, so that further
  // votes may complete at once.
  do {
    sequencing_.swap(ballots_.complete());
    for (Vote& vote : sequencing_) sequencer_->OnVote(std::move(vote));
    sequencing_.clear();
    sequencer_->OrderLaunches();

    // The sequencer is its own parent.
    AnnounceJoin();
    for (const proto::Join& join : to_parent_.joins()) {
      proto::Order order;
      *order.mutable_join() = join;
      Apply(order);
    }
    to_parent_.clear_joins();
    if (ballots_.complete().empty()) {
      sequencer_->ShrinkPlan(options_.plan_capacity);
    }
  } while (!ballots_.complete().empty() || join_notice_due_);
}

void Replay::Report() {
  for (Vote& vote : ballots_.complete()) {
    proto::Vote& sent = *to_parent_.add_votes();
    sent.set_process_set(vote.process_set);
    sent.set_topic(vote.topic);
    sent.set_slot(vote.slot);
    for (proto::Rows& rows : vote.rows) *sent.add_rows() = std::move(rows);
  }
  ballots_.complete().clear();
  AnnounceJoin();
  if (!to_parent_.votes().empty() || !to_parent_.joins().empty()) {
    Post(roster_.parent(), to_parent_);
  }
}

// Only a negotiation needs it, so a repeated join sends the coordinator
// nothing.
void Replay::TellJoiners() {
  const coordinator::Attendance& attendance = roster_.attendance();
  if (told_joiners_ == attendance.version() ||
      heard_coordinator_ != ordered_coordinator_) {
    return;
  }
  // A request may have been stranded already, and still be about to go out.
  if (open_requests_ == 0 && !effects_.to_coordinator) return;
  told_joiners_ = attendance.version();
  if (!effects_.to_coordinator) effects_.to_coordinator.emplace();
  *effects_.to_coordinator->mutable_joiners() = attendance.ToJoiners();
}

void Replay::Post(int rank, proto::PeerMessage& message) {
  effects_.to_peers.emplace_back(rank, message.SerializeAsString());
  message.Clear();
}

}  // namespace halay
