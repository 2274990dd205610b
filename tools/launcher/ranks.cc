#include "tools/launcher/ranks.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "runtime/launch_contract.h"
#include "tools/launcher/commands.h"

namespace halay::launcher {

void Ranks::Add(int slot, int incarnation, Process process, RankLogs logs) {
  relay_.Add(
      {std::move(process.out),
       {RankTag(slot), STDOUT_FILENO, timestamps_, std::move(logs.out)}});
  relay_.Add(
      {std::move(process.err),
       {RankTag(slot), STDERR_FILENO, timestamps_, std::move(logs.err)}});
  std::erase(ended_, slot);
  by_slot_.insert_or_assign(
      slot, Rank{Child(absl::StrCat("rank ", slot), std::move(process)),
                 incarnation});
}

std::optional<Ranks::Departure> Ranks::Observe(pid_t pid, int status,
                                               absl::Time now,
                                               const std::string& fate) {
  for (auto& [slot, rank] : by_slot_) {
    if (!rank.child.alive() || rank.child.pid() != pid) continue;
    if (!fate.empty()) rank.child.Kill(fate);
    std::optional<Ending> ending = rank.child.Observe(status, now);
    if (!ending) break;
    rank.ending = *std::move(ending);
    ended_.push_back(slot);
    Listen(rank);
    return Departure{slot, rank.incarnation, rank.ending};
  }
  return std::nullopt;
}

void Ranks::Evict(int slot, int incarnation, const std::string& why) {
  const auto found = by_slot_.find(slot);
  if (found == by_slot_.end() || found->second.incarnation != incarnation) {
    return;
  }
  found->second.child.Kill(
      absl::StrCat("was evicted", why.empty() ? "" : ": ", why));
}

void Ranks::KillFrozen(absl::Time now, absl::Duration patience) {
  for (auto& [slot, rank] : by_slot_) rank.child.KillIfFrozen(now, patience);
}

void Ranks::Clear(int slot) { by_slot_.at(slot).child.process().KillGroup(); }

void Ranks::Listen(Rank& rank) {
  std::string news(2 * kMaxCauseBytes, '\0');
  news.resize(std::max<ssize_t>(
      0, read(rank.child.process().failure.get(), news.data(), news.size())));
  rank.told += news;
  saves_on_stop_ |= absl::StrReplaceAll({{kSavesOnStop, ""}}, &rank.told) > 0;
  rank.ending.cause = rank.told.substr(0, kMaxCauseBytes);
}

void Ranks::Listen() {
  for (auto& [slot, rank] : by_slot_) Listen(rank);
}

std::vector<Ending> Ranks::endings() const {
  std::vector<Ending> endings;
  endings.reserve(ended_.size());
  for (const int slot : ended_) endings.push_back(by_slot_.at(slot).ending);
  return endings;
}

bool Ranks::AllEnded() const {
  return std::ranges::none_of(
      by_slot_, [](const auto& entry) { return entry.second.child.alive(); });
}

bool Ranks::AllEndedOrStopped() const {
  return std::ranges::all_of(by_slot_, [](const auto& entry) {
    return !entry.second.child.alive() || entry.second.child.stopped();
  });
}

}  // namespace halay::launcher
