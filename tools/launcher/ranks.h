// The latest process in each of a job's slots, and what it has told the
// launcher.

#ifndef HALAY_TOOLS_LAUNCHER_RANKS_H_
#define HALAY_TOOLS_LAUNCHER_RANKS_H_

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "tools/launcher/child.h"
#include "tools/launcher/output_relay.h"
#include "tools/launcher/process.h"
#include "tools/launcher/rank_logs.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {

class Ranks {
 public:
  struct Departure {
    int slot = 0;
    int incarnation = 0;
    Ending ending;
  };

  Ranks(OutputRelay& relay, bool timestamps)
      : relay_(relay), timestamps_(timestamps) {}

  // REQUIRES: no process is alive in `slot`.
  void Add(int slot, int incarnation, Process process, RankLogs logs);
  // Takes any child's status from waitpid, or the like from another host.
  // `fate` is what became of a process that did not end by itself.
  std::optional<Departure> Observe(pid_t pid, int status, absl::Time now,
                                   const std::string& fate = "");

  void Evict(int slot, int incarnation, const std::string& why);
  void KillFrozen(absl::Time now, absl::Duration patience);
  // Kills what is left of the group of a process that has just ended.
  void Clear(int slot);
  // Takes those that have ended so far out of `endings`.
  void ForgetEndings() { ended_.clear(); }

  // Reads what they have written to their failure descriptors.
  void Listen();

  // In the order they were noticed.
  std::vector<Ending> endings() const;
  bool AllEnded() const;
  bool AllEndedOrStopped() const;
  // Whether any has said so.
  bool saves_on_stop() const { return saves_on_stop_; }

 private:
  struct Rank {
    Child child;
    int incarnation = 0;
    std::string told;  // On its failure descriptor, so far.
    Ending ending;
  };

  void Listen(Rank& rank);

  OutputRelay& relay_;
  const bool timestamps_;
  std::map<int, Rank> by_slot_;
  std::vector<int> ended_;
  bool saves_on_stop_ = false;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_RANKS_H_
