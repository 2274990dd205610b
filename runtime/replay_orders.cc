// How a rank applies the sequencer's orders.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "proto/coordinator.pb.h"
#include "proto/peer.pb.h"
#include "runtime/plan.h"
#include "runtime/replay.h"
#include "runtime/roster.h"

namespace halay {

void Replay::Apply(const proto::Order& order) {
  const int set = order.process_set();
  const Roster::Branches branches = roster_.Find(set)->branches;
  for (size_t i = 0; i < to_children_.size(); ++i) {
    if ((branches & roster_.BranchOf(roster_.children()[i])) != 0) {
      *to_children_[i].add_orders() = order;
    }
  }
  roster_.CountOrder(set);

  switch (order.body_case()) {
    case proto::Order::BODY_NOT_SET:
      if ((branches & Roster::kSelf) != 0) Start(set, order.launch());
      break;
    case proto::Order::kInstall:
      Install(order.install());
      break;
    case proto::Order::kEvict:
      Evict(order.evict());
      break;
    case proto::Order::kRecall:
      Recall({.process_set = set, .position = order.recall()});
      break;
    case proto::Order::kReject:
      End(Key::Of(order.reject().operation()),
          absl::Status(order.reject().exists()
                           ? absl::StatusCode::kAlreadyExists
                           : absl::StatusCode::kInvalidArgument,
                       order.reject().mismatch()));
      break;
    case proto::Order::kCoordinatorLost:
      coordinator_ = absl::UnavailableError(order.coordinator_lost());
      FailRequested();
      break;
    case proto::Order::kJoin:
      NoteJoin(order.join());
      break;
    case proto::Order::kChange:
      ChangeSets(order.change());
      break;
    case proto::Order::kCoordinatorBack:
      ordered_coordinator_ = order.coordinator_back();
      RequestAgain();
      break;
  }
}

void Replay::Install(const proto::Install& install) {
  const proto::Decision& decision = install.decision();
  const proto::Signature::Kind kind = decision.signature().kind();
  last_bucket_ = std::max(last_bucket_, decision.bucket());
  plan_.Insert({.slot = install.slot(),
                .bucket = decision.bucket(),
                .process_set = decision.operation().process_set(),
                .name = decision.operation().name(),
                .signature = decision.signature().SerializeAsString(),
                .bytes = decision.bytes(),
                .allows_absence = kind == proto::Signature::ALLREDUCE ||
                                  kind == proto::Signature::BARRIER});
}

void Replay::Start(int process_set, const proto::Launch& order) {
  Launch& launch = effects_.launches.emplace_back();
  launch.ranks = roster_.Find(process_set)->ranks;
  launch.rows.assign(order.rows().begin(), order.rows().end());
  std::ranges::sort(launch.rows, {}, &proto::Rows::rank);
  launch.operations.resize(order.topics_size());
  for (int i = 0; i < order.topics_size(); ++i) {
    Launched& launched = launch.operations[i];
    launched.key = plan_.KeyOf(process_set, order.topics(i));
    if (const std::optional<Waiting> waiting = Retire(launched.key)) {
      launched.ticket = waiting->ticket;
      launched.negotiated = waiting->requested;
    } else {
      launched.signature = plan_.Find(order.slots(i))->signature;
    }
  }
  // The sequencer fuses only what the same ranks are absent from.
  launch.absent =
      roster_.attendance().Absent(launch.ranks, launch.operations.front().key);
}

void Replay::Evict(uint64_t slot) {
  const Plan::Entry entry = plan_.Remove(slot);
  if (entry.name.empty()) return;
  ballots_.Discard(entry.process_set, TopicOfSlot(slot));
  AskCoordinator({.process_set = entry.process_set, .name = entry.name});
}

void Replay::Recall(const Key& key) {
  // The coordinator's decision may have come first.
  if (const auto found = waiting_.find(key); found != waiting_.end()) {
    found->second.recalled = true;
    AskCoordinator(key);
  }
}

void Replay::FailRequested() {
  open_requests_ = 0;
  for (const Key& key : SortedKeys()) {
    // Asking again fails it.
    if (std::exchange(waiting_[key].requested, false)) AskCoordinator(key);
  }
}

void Replay::NoteJoin(const proto::Join& join) {
  const std::optional<int> last = roster_.NoteJoin(join);
  if (!last) {
    ballots_.Recount();
    return;
  }
  // Nothing waits anywhere, so these are late votes for what was decided.
  ballots_.Clear();
  effects_.results.emplace_back(*join_, *last);
  join_.reset();
}

void Replay::ChangeSets(const proto::Decision& change) {
  const int set = change.process_set();
  const proto::Signature& signature = change.signature();
  if (signature.kind() == proto::Signature::ADD_PROCESS_SET) {
    last_set_ = set;
    roster_.Add(set, {signature.ranks().begin(), signature.ranks().end()});
  } else {
    roster_.Remove(set);
    plan_.RemoveSet(set);
  }
  End(Key::Of(change.operation()), set);
}

}  // namespace halay
