#include "coordinator/negotiation.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/attendance.h"
#include "coordinator/describe.h"
#include "coordinator/operation_key.h"
#include "coordinator/options.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

Negotiation::Negotiation(int size, uint64_t fusion_threshold)
    : size_(size), planner_(fusion_threshold), opened_(size) {
  std::vector<int> all(size);
  std::iota(all.begin(), all.end(), 0);
  sets_ = {{kSetChanges, all}, {0, all}};
}

absl::Status Negotiation::Inherit(const proto::Legacy& legacy) {
  // Half of each range is left, so that counting on cannot overflow.
  bool sound = legacy.last_set() >= 0 && legacy.last_set() < INT32_MAX / 2 &&
               legacy.last_bucket() < UINT64_MAX / 2;
  std::vector<std::pair<int, std::vector<int>>> sets;
  for (const proto::ProcessSet& set : legacy.sets()) {
    sets.emplace_back(set.number(),
                      std::vector(set.ranks().begin(), set.ranks().end()));
    sound = sound && set.number() > 0 && set.number() <= legacy.last_set() &&
            IsSet(sets.back().second);
  }
  if (!sound) {
    return absl::InvalidArgumentError("its process sets make no sense");
  }
  sets_.insert(sets.begin(), sets.end());
  last_set_ = legacy.last_set();
  planner_.StartAfter(legacy.last_bucket());
  return absl::OkStatus();
}

bool Negotiation::IsSet(const std::vector<int>& ranks) const {
  return !ranks.empty() && ranks.front() >= 0 && ranks.back() < size_ &&
         std::ranges::adjacent_find(ranks, std::greater_equal()) == ranks.end();
}

std::span<const int> Negotiation::RanksOf(int process_set) const {
  const auto set = sets_.find(process_set);
  if (set == sets_.end()) return {};
  return set->second;
}

void Negotiation::Learn(const proto::Joiners& joiners) {
  if (joiners.version() <= attendance_.version()) return;
  attendance_ = Attendance(joiners);
  std::vector<std::pair<uint64_t, OperationKey>> by_arrival;
  by_arrival.reserve(open_.size());
  for (const auto& [key, open] : open_) {
    by_arrival.emplace_back(open.arrival, key);
  }
  std::ranges::sort(by_arrival);
  for (const auto& [arrival, key] : by_arrival) DecideIfDue(key, open_[key]);
}

absl::Status Negotiation::Add(int rank, const proto::Request& request) {
  if (request.operation().name().size() > kMaxNameBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "it requested a name of more than ", kMaxNameBytes, " bytes"));
  }
  if (opened_[rank] > kMaxOperationsInFlight) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "it has more than ", kMaxOperationsInFlight, " operations in flight"));
  }
  const OperationKey key = OperationKey::Of(request.operation());
  const auto refuse = [&](const char* how) {
    return absl::InvalidArgumentError(
        absl::StrCat("it requested ", Describe(request.operation()), how));
  };
  const auto set = sets_.find(key.process_set);
  if (set == sets_.end() || !std::ranges::binary_search(set->second, rank)) {
    return refuse(" without being a member");
  }
  const auto [entry, is_new] = open_.try_emplace(key);
  Open& open = entry->second;
  if (is_new) {
    open = {.arrival = arrivals_++,
            .bytes = request.bytes(),
            .missing = std::vector<bool>(size_),
            .missing_count = set->second.size(),
            .opener = rank};
    ++opened_[rank];
    for (const int member : set->second) open.missing[member] = true;
  }
  if (!open.missing[rank]) return refuse(" twice");
  open.missing[rank] = false;
  --open.missing_count;

  request.signature().SerializeToString(&scratch_);
  const auto side = std::ranges::find(open.sides, scratch_, &Side::serialized);
  if (side == open.sides.end()) {
    open.sides.push_back({.lowest_rank = rank,
                          .signature = request.signature(),
                          .serialized = scratch_});
  } else {
    side->lowest_rank = std::min(side->lowest_rank, rank);
  }
  if (!request.rows().empty()) {
    open.rows.emplace_back().set_rank(rank);
    *open.rows.back().mutable_counts() = request.rows();
  }
  DecideIfDue(key, open);
  return absl::OkStatus();
}

void Negotiation::DecideIfDue(const OperationKey& key, Open& open) {
  const auto set = sets_.find(key.process_set);
  if (set == sets_.end()) return;
  const std::vector<int> absent = attendance_.Absent(set->second, key);
  if (open.missing_count > absent.size()) return;

  proto::Decision& decision = *decisions_.add_decisions();
  *decision.mutable_operation() = key.ToId();
  if (std::string objection = Objection(decision.operation(), open);
      !objection.empty()) {
    decision.set_mismatch(std::move(objection));
  } else if (key.process_set != kSetChanges) {
    const proto::Signature& signature = open.sides.front().signature;
    decision.set_bucket(planner_.Place(key.process_set, signature, open.bytes));
    *decision.mutable_signature() = signature;
    decision.set_bytes(open.bytes);
    decision.mutable_rows()->Assign(open.rows.begin(), open.rows.end());
  } else if (absent.empty()) {
    ChangeSets(open.sides.front().signature, decision);
  } else {
    decision.set_mismatch(DescribeAbsence(decision.operation(), absent[0]));
  }
  --opened_[open.opener];
  open_.erase(key);
}

std::string Negotiation::Objection(const proto::OperationId& operation,
                                   Open& open) {
  // The lowest ranks speak, so that the text does not depend on timing.
  std::ranges::sort(open.sides, {}, &Side::lowest_rank);
  for (const Side& side : open.sides) {
    if (side.signature.flaw().empty()) continue;
    return absl::StrCat(Describe(operation), " is invalid on rank ",
                        side.lowest_rank, ": ", side.signature.flaw());
  }
  if (open.sides.size() == 1) return "";
  const auto say = [](const Side& side, const Side& other) {
    return absl::StrCat("rank ", side.lowest_rank, " submitted ",
                        Contrast(side.signature, other.signature));
  };
  return absl::StrCat("ranks disagree on ", Describe(operation), ": ",
                      say(open.sides[0], open.sides[1]), ", but ",
                      say(open.sides[1], open.sides[0]));
}

void Negotiation::ChangeSets(const proto::Signature& change,
                             proto::Decision& decision) {
  if (change.kind() == proto::Signature::REMOVE_PROCESS_SET) {
    const int number = change.process_set();
    if (number <= 0 || sets_.erase(number) == 0) {
      decision.set_mismatch(
          number == 0 ? "the set of all ranks cannot be removed"
                      : absl::StrCat("there is no process set ", number));
      return;
    }
    decision.set_process_set(number);
    *decision.mutable_signature() = change;
    return;
  }

  std::vector<int> ranks(change.ranks().begin(), change.ranks().end());
  const std::string listed = absl::StrCat("{", absl::StrJoin(ranks, ", "), "}");
  if (!IsSet(ranks)) {
    decision.set_mismatch(absl::StrCat(
        listed,
        " is no process set: it needs one or more different ranks from 0 to ",
        size_ - 1));
    return;
  }
  for (const auto& [number, members] : sets_) {
    if (number == kSetChanges || members != ranks) continue;
    decision.set_mismatch(
        absl::StrCat(listed, " is process set ", number, " already"));
    decision.set_exists(true);
    return;
  }
  sets_[++last_set_] = std::move(ranks);
  decision.set_process_set(last_set_);
  *decision.mutable_signature() = change;
}

std::optional<proto::OperationId> Negotiation::WaitingFor(int rank) const {
  const std::pair<const OperationKey, Open>* oldest = nullptr;
  for (const auto& entry : open_) {
    if (entry.second.missing[rank] &&
        (oldest == nullptr || entry.second.arrival < oldest->second.arrival)) {
      oldest = &entry;
    }
  }
  if (oldest == nullptr) return std::nullopt;
  return oldest->first.ToId();
}

}  // namespace halay::coordinator
