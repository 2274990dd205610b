#include "tools/launcher/elastic_policy.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/launch_contract.h"

namespace halay::launcher {
namespace {

// A cause may be a whole table, which the failure report keeps.
std::string Headline(const Ending& ending) {
  const std::string text = Describe(ending);
  return text.substr(0, text.find('\n'));
}

}  // namespace

ElasticPolicy::ElasticPolicy(Limits limits, int started)
    : limits_(limits),
      slots_(started,
             {.state = State::kRunning, .incarnation = 0, .has_state = true}) {
  for (int slot = 0; slot < started; ++slot) wanted_.insert(slot);
}

void ElasticPolicy::SetSlots(const std::set<int>& wanted) {
  wanted_ = wanted;
  if (wanted.empty()) return;
  slots_.resize(std::max<size_t>(slots_.size(), *wanted.rbegin() + 1));
}

void ElasticPolicy::Grouped(int size) {
  ever_grouped_ = true;
  group_size_ = size;
  started_since_group_ = false;
  // The notice names nobody, so only a full group tells who is in it.
  const bool full = size >= Count(State::kRunning) + Count(State::kRetiring);
  for (Slot& slot : slots_) {
    slot.regrouped = true;
    slot.has_state |= full;
  }
}

void ElasticPolicy::Ended(int slot, const Ending& ending, absl::Time now) {
  const bool retired =
      std::exchange(slots_[slot].state, State::kVacant) == State::kRetiring;
  if (verdict_) return;
  const bool own_failure =
      ending.failed() && !ending.killed() && !ending.blames_peer();
  if (own_failure && (succeeded_ || ending.code() == kExitBadInput)) {
    verdict_ = Blame(ending);
    // A newcomer may refuse an input that the others have read long ago.
    verdict_->ranks_can_save = ever_grouped_;
  } else if (!ending.failed() && !ending.killed()) {
    succeeded_ |= !retired;
  } else if (succeeded_ || retired) {
    lost_ranks_ |= !succeeded_;
    Act(Action::Kind::kClear, slot,
        Headline(ending) + "; it was no longer needed");
  } else {
    Lose(slot, ending, now);
  }
}

void ElasticPolicy::Lose(int slot, const Ending& ending, absl::Time now) {
  const bool replaced = restarts_ + Count(State::kLost) < limits_.max_restarts;
  const int running = Count(State::kRunning);
  Slot& lost = slots_[slot];
  lost.state = replaced ? State::kLost : State::kAbandoned;
  lost.ending = ending;
  lost.lost_at = now;
  // A rank can leave the job, or be evicted, well before its process ends.
  lost.regrouped =
      !started_since_group_ && group_size_ && *group_size_ <= running;
  lost_ranks_ = true;

  const std::vector<Ending> losses = Losses();
  if (running == 0 && std::ranges::none_of(losses, &Ending::killed)) {
    // The program is at fault, and would fail again.
    verdict_ = Blame(FindCulprit(losses).value_or(ending));
    return;
  }
  if (replaced) {
    Act(Action::Kind::kClear, slot, Headline(ending) + "; it will be replaced");
    return;
  }
  const std::string limit =
      absl::StrCat("--max_restarts ", limits_.max_restarts, " is used up");
  const int left = running + Count(State::kLost);
  if (left >= limits_.min_ranks) {
    Act(Action::Kind::kClear, slot,
        absl::StrCat(Headline(ending), "; ", limit,
                     ", so the job goes on with ", left,
                     left == 1 ? " rank" : " ranks"));
    return;
  }
  Act(Action::Kind::kClear, slot, "");
  const Verdict blame = Blame(ending);
  verdict_ = {.exit_code = blame.exit_code,
              .message = absl::StrCat(limit, ", and the job is below --min-np ",
                                      limits_.min_ranks, ": ", blame.message),
              .ranks_can_save = true};
}

std::vector<Ending> ElasticPolicy::Losses() const {
  std::multimap<absl::Time, const Ending*> by_time;
  for (const Slot& slot : slots_) {
    if (slot.state == State::kLost || slot.state == State::kAbandoned) {
      by_time.emplace(slot.lost_at, &slot.ending);
    }
  }
  std::vector<Ending> losses;
  losses.reserve(by_time.size());
  for (const auto& [time, ending] : by_time) losses.push_back(*ending);
  return losses;
}

std::vector<ElasticPolicy::Action> ElasticPolicy::Decide(absl::Time now) {
  if (!verdict_ && !succeeded_) {
    Shrink();
    Fill(now);
    WatchMinimum(now);
  } else if (!verdict_ && Count(State::kRunning) == 0 &&
             Count(State::kRetiring) == 0) {
    verdict_ = Verdict{};
  }
  return std::exchange(actions_, {});
}

void ElasticPolicy::Shrink() {
  // One rank must stay to pass the state on, even beyond the slots wanted.
  auto heir = std::ranges::find_if(slots_, [](const Slot& slot) {
    return slot.state == State::kRunning && slot.has_state;
  });
  if (heir == slots_.end()) {
    heir = std::ranges::find(slots_, State::kRunning, &Slot::state);
  }
  for (int i = static_cast<int>(slots_.size()) - 1; i >= 0; --i) {
    if (wanted_.contains(i)) continue;
    State& state = slots_[i].state;
    if (state == State::kLost) state = State::kVacant;
    if (state != State::kRunning || slots_.begin() + i == heir) continue;
    state = State::kRetiring;
    Act(Action::Kind::kRetire, i,
        absl::StrCat("retiring rank ", i, ": its slot is no longer listed"));
  }
}

// A replacement waits for the survivors, since they may be about to fail alike.
void ElasticPolicy::Fill(absl::Time now) {
  const bool deserted = Count(State::kRunning) == 0;
  for (const int i : wanted_) {
    Slot& slot = slots_[i];
    std::string line = absl::StrCat("starting rank ", i);
    if (slot.state == State::kLost &&
        (slot.regrouped || deserted || now - slot.lost_at >= kRegroupWait ||
         (slot.ending.killed() && !ever_grouped_))) {
      absl::StrAppend(&line, " again (restart ", ++restarts_, " of ",
                      limits_.max_restarts, ")");
    } else if (slot.state == State::kVacant) {
      absl::StrAppend(&line, " in a new slot");
    } else {
      continue;
    }
    slot = {.state = State::kRunning, .incarnation = slot.incarnation + 1};
    started_since_group_ = true;
    Act(Action::Kind::kLaunch, i, std::move(line));
  }
}

void ElasticPolicy::WatchMinimum(absl::Time now) {
  // A process that never joins is no help.
  const int running = Count(State::kRunning);
  const int ranks = std::min(running, group_size_.value_or(running));
  if (ranks >= limits_.min_ranks) {
    below_minimum_since_.reset();
    return;
  }
  if (!below_minimum_since_) below_minimum_since_ = now;
  if (now - *below_minimum_since_ < limits_.timeout) return;
  verdict_ = TooFewRanks(ranks, limits_.min_ranks, limits_.timeout);
}

int ElasticPolicy::Count(State state) const {
  return static_cast<int>(std::ranges::count(slots_, state, &Slot::state));
}

void ElasticPolicy::Act(Action::Kind kind, int slot, std::string line) {
  actions_.push_back({kind, slot, slots_[slot].incarnation, std::move(line)});
}

}  // namespace halay::launcher
