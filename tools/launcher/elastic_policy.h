// Decides which processes an elastic job starts, replaces and retires, and when
// it ends. It does no I/O and reads no clock.

#ifndef HALAY_TOOLS_LAUNCHER_ELASTIC_POLICY_H_
#define HALAY_TOOLS_LAUNCHER_ELASTIC_POLICY_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {

class ElasticPolicy {
 public:
  struct Limits {
    int min_ranks = 1;
    int max_ranks = 1;
    int max_restarts = 0;
    absl::Duration timeout;  // Below the minimum.
  };

  struct Action {
    enum class Kind {
      kLaunch,
      kRetire,
      kClear,  // Kill what is left of a lost process's group.
    };

    Kind kind = Kind::kLaunch;
    int slot = 0;
    int incarnation = 0;
    std::string line;  // For the user.
  };

  // How long a replacement waits at most for the survivors to regroup.
  static constexpr absl::Duration kRegroupWait = absl::Seconds(5);

  // Incarnation 0 runs in the first `started` slots.
  ElasticPolicy(Limits limits, int started);

  // Events. They take effect at the next Decide.
  // The slots that are to have a rank.
  void SetSlots(const std::set<int>& wanted);
  // REQUIRES: a process ran in `slot`, and !ending.saved().
  void Ended(int slot, const Ending& ending, absl::Time now);
  void Grouped(int size);
  void CoordinatorLost() { group_size_.reset(); }

  // The caller must carry out every action, in order.
  std::vector<Action> Decide(absl::Time now);

  // Set once the job is over. Nothing is started after that.
  const std::optional<Verdict>& verdict() const { return verdict_; }
  bool lost_ranks() const { return lost_ranks_; }

 private:
  enum class State { kVacant, kRunning, kRetiring, kLost, kAbandoned };

  struct Slot {
    State state = State::kVacant;
    int incarnation = -1;
    bool has_state = false;  // Known to hold what the job has learnt.
    // While it is lost or abandoned.
    Ending ending;
    absl::Time lost_at;
    bool regrouped = false;
  };

  int Count(State state) const;
  void Lose(int slot, const Ending& ending, absl::Time now);
  // The endings of the lost and abandoned slots, earliest first.
  std::vector<Ending> Losses() const;
  void Shrink();
  void Fill(absl::Time now);
  void WatchMinimum(absl::Time now);
  void Act(Action::Kind kind, int slot, std::string line);

  const Limits limits_;
  std::vector<Slot> slots_;
  std::set<int> wanted_;
  int restarts_ = 0;
  bool ever_grouped_ = false;
  // Of the latest group, if no news of a later one can have been lost.
  std::optional<int> group_size_;
  bool started_since_group_ = true;
  std::optional<absl::Time> below_minimum_since_;
  bool succeeded_ = false;
  bool lost_ranks_ = false;
  std::vector<Action> actions_;
  std::optional<Verdict> verdict_;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_ELASTIC_POLICY_H_
