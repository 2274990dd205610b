#include "coordinator/diagnosis.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "coordinator/attendee.h"
#include "coordinator/describe.h"
#include "coordinator/operation_key.h"
#include "coordinator/printable.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {
namespace {

// A verdict must fit the launcher's last line.
constexpr size_t kMaxLines = 12;
constexpr size_t kMaxHostsListed = 3;

bool IsAbridged(const proto::Pulse& pulse) {
  return std::cmp_greater(pulse.pending_count(), pulse.pending_size());
}

int SetOf(const proto::OperationId& operation) {
  return operation.process_set() == kJoins ? 0 : operation.process_set();
}

bool MayHave(const proto::Pulse& pulse, const OperationKey& key) {
  if (IsAbridged(pulse) || (pulse.has_transferring() &&
                            OperationKey::Of(pulse.transferring()) == key)) {
    return true;
  }
  // Nothing waits for a rank that has joined.
  return std::ranges::any_of(pulse.pending(), [&](const auto& operation) {
    return operation.process_set() == kJoins ||
           OperationKey::Of(operation) == key;
  });
}

// Whether what it waits for has not been launched.
bool WaitsForOthers(const proto::Pulse& pulse) {
  return pulse.pending_size() > 0 &&
         (pulse.awaited() > 0 || !pulse.has_transferring());
}

std::string AtStep(const proto::Pulse& pulse) {
  return pulse.step() > 0 ? absl::StrCat(", at step ", pulse.step(), ",") : "";
}

std::string Describe(const proto::Completion& completion) {
  std::string text = completion.step() > 0
                         ? absl::StrCat("step ", completion.step(), ": ")
                         : "";
  if (!completion.error().empty()) {
    return absl::StrCat(text, "failed: ", Printable(completion.error()));
  }
  text += coordinator::Describe(completion.operation());
  if (completion.tensors() > 1) {
    absl::StrAppend(&text, " and ", completion.tensors() - 1, " more");
  }
  return text;
}

}  // namespace

const std::vector<int>& Diagnosis::Lacking(
    const proto::OperationId& operation) {
  const auto [entry, is_new] =
      lacking_.try_emplace(OperationKey::Of(operation));
  if (!is_new) return entry->second;
  for (const int rank : negotiation_.RanksOf(SetOf(operation))) {
    if (!MayHave(ranks_[rank].pulse(), entry->first)) {
      entry->second.push_back(rank);
    }
  }
  return entry->second;
}

std::string Diagnosis::WaitsFor(int rank) {
  const proto::Pulse& pulse = ranks_[rank].pulse();
  if (!Waits(pulse)) return "";
  if (!WaitsForOthers(pulse)) {
    return pulse.has_transferring()
               ? "the transfer of " +
                     coordinator::Describe(pulse.transferring())
               : "the others to finish";
  }
  std::string text = coordinator::Describe(pulse.pending(0));
  // While the job moves, the ranks' pulses are of different moments.
  if (ranks_[rank].stalled() > absl::ZeroDuration()) {
    if (const std::vector<int>& lacking = Lacking(pulse.pending(0));
        !lacking.empty()) {
      absl::StrAppend(&text, ", which ", ListRanks(lacking),
                      lacking.size() == 1 ? " has" : " have", " not submitted");
    }
  }
  if (pulse.pending_count() > 1) {
    absl::StrAppend(&text, ", and has ", pulse.pending_count() - 1,
                    " more pending");
  }
  return text;
}

std::string Diagnosis::Doing(int rank) {
  const Attendee& attendee = ranks_[rank];
  if (attendee.IsSilent(now_)) {
    return absl::StrCat("silent for ",
                        absl::ToInt64Seconds(now_ - attendee.last_heard), " s");
  }
  const std::string wanted = WaitsFor(rank);
  return wanted.empty() ? "busy with work of its own" : "waiting for " + wanted;
}

std::string Diagnosis::Name(const std::vector<int>& ranks) const {
  absl::btree_set<std::string> hosts;
  for (const int rank : ranks) {
    hosts.insert(Printable(ranks_[rank].member.host()));
  }
  if (hosts.size() > kMaxHostsListed) {
    return absl::StrCat(ListRanks(ranks), " on ", hosts.size(), " hosts");
  }
  return absl::StrCat(ListRanks(ranks),
                      hosts.size() > 1 ? " on hosts " : " on host ",
                      absl::StrJoin(hosts, ", "));
}

std::string Diagnosis::Table() {
  std::vector<std::pair<std::string, std::vector<int>>> lines;
  int left_out = 0;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (ranks_[rank].state != Attendee::State::kPresent) continue;
    const int64_t step = ranks_[rank].pulse().step();
    const std::string doing = absl::StrCat(
        step > 0 ? absl::StrCat(", at step ", step) : "", ": ", Doing(rank));
    const auto line = std::ranges::find_if(
        lines, [&](const auto& each) { return each.first == doing; });
    if (line != lines.end()) {
      line->second.push_back(rank);
    } else if (lines.size() < kMaxLines) {
      lines.emplace_back(doing, std::vector{rank});
    } else {
      ++left_out;
    }
  }
  std::string text;
  for (const auto& [doing, ranks] : lines) {
    absl::StrAppend(&text, "\n  ", Name(ranks), doing);
  }
  if (left_out > 0) absl::StrAppend(&text, "\n  and ", left_out, " more ranks");
  return text;
}

std::vector<int> Diagnosis::Laggards() {
  absl::btree_set<OperationKey> asked;
  absl::btree_set<int> laggards;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    const Attendee& waiter = ranks_[rank];
    if (waiter.state != Attendee::State::kPresent) continue;
    if (waiter.IsSilent(now_)) {
      laggards.insert(rank);
    } else if (WaitsForOthers(waiter.pulse()) &&
               asked.insert(OperationKey::Of(waiter.pulse().pending(0)))
                   .second) {
      for (const int other : Lacking(waiter.pulse().pending(0))) {
        if (ranks_[other].state == Attendee::State::kPresent &&
            ranks_[other].pulse().standing() == proto::Pulse::RUNNING) {
          laggards.insert(other);
        }
      }
    }
  }
  if (!laggards.empty()) return {laggards.begin(), laggards.end()};
  // A pulse lists only the first few operations, so this is the best guess.
  for (const Attendee& waiter : ranks_) {
    const proto::Pulse& pulse = waiter.pulse();
    if (waiter.state != Attendee::State::kPresent || pulse.awaited() == 0 ||
        pulse.pending().empty()) {
      continue;
    }
    for (const int other : negotiation_.RanksOf(SetOf(pulse.pending(0)))) {
      const proto::Pulse& own = ranks_[other].pulse();
      if (ranks_[other].state == Attendee::State::kPresent &&
          own.standing() == proto::Pulse::RUNNING && IsAbridged(own)) {
        laggards.insert(other);
      }
    }
    break;
  }
  return {laggards.begin(), laggards.end()};
}

std::string Diagnosis::Histories() {
  std::string text;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    const Attendee& attendee = ranks_[rank];
    if (attendee.state == Attendee::State::kMissing) {
      absl::StrAppend(&text, "\nrank ", rank, " never joined\n");
      continue;
    }
    const proto::Pulse& pulse = attendee.pulse();
    absl::StrAppend(&text, "\n", Name({rank}), ", process ",
                    attendee.member.pid(), AtStep(pulse), " held ",
                    pulse.resident_bytes() >> 20, " MiB\n");
    if (attendee.state == Attendee::State::kLost) {
      absl::StrAppend(&text, "  was lost", attendee.ending.empty() ? "" : ": ",
                      Printable(attendee.ending),
                      "\n  what follows is from its last heartbeat\n");
    }
    for (const proto::Completion& completion : pulse.completions()) {
      absl::StrAppend(&text, "  done     ", Describe(completion), "\n");
    }
    if (pulse.has_transferring()) {
      absl::StrAppend(&text, "  moving   ",
                      coordinator::Describe(pulse.transferring()), "\n");
    }
    for (int i = 0; i < pulse.pending_size(); ++i) {
      absl::StrAppend(
          &text,
          std::cmp_less(i, pulse.awaited()) ? "  awaited  " : "  pending  ",
          coordinator::Describe(pulse.pending(i)), "\n");
    }
    if (IsAbridged(pulse)) {
      absl::StrAppend(&text, "  and ",
                      pulse.pending_count() - pulse.pending_size(),
                      " more pending\n");
    }
  }
  return text;
}

}  // namespace halay::coordinator
