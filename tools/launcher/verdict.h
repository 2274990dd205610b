// Decides which process made a job fail, and says so.

#ifndef HALAY_TOOLS_LAUNCHER_VERDICT_H_
#define HALAY_TOOLS_LAUNCHER_VERDICT_H_

#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace halay::launcher {

// How one process ended.
struct Ending {
  std::string name;   // Such as "rank 3".
  int status = 0;     // From waitpid.
  std::string cause;  // What it wrote to its failure descriptor.
  // If the launcher killed it, why: a predicate such as "was evicted".
  std::string fate;
  bool frozen = false;  // Whether that was for staying stopped.
  std::string host;     // Empty for this one.

  // As a shell reports it.
  int code() const;
  bool failed() const { return status != 0; }
  // Whether its end came from outside, rather than by its own exit.
  bool killed() const;
  // Whether it failed only because another process did.
  bool blames_peer() const;
  // Whether it left in good order after a SIGTERM, which `cause` tells of.
  bool saved() const;
};

// How the launcher ends.
struct Verdict {
  int exit_code = 0;
  std::string message;
  bool requested = false;       // By a stop signal, so that nothing has failed.
  bool ranks_can_save = false;  // They are sound, and get the time for it.
};

// Such as "exited with code 1: CAUSE".
std::string Fate(const Ending& ending);
// Such as "rank 3 on node7 exited with code 1: CAUSE".
std::string Describe(const Ending& ending);

// Picks the likeliest first cause among processes that ended on their own,
// given in the order they were noticed. Returns nothing if none failed.
std::optional<Ending> FindCulprit(std::span<const Ending> endings);

// REQUIRES: culprit.failed(), and not because the job was being stopped.
Verdict Blame(const Ending& culprit);

// For an error of Spawn. Uses the exit codes that a shell would.
Verdict CannotStart(const absl::Status& status);

// For an elastic job that has waited in vain.
Verdict TooFewRanks(int ranks, int min_ranks, absl::Duration waited);

// Adds what a rank that lost a peer said, which names the tensor and the step.
void AddPeersCause(std::span<const Ending> endings, Verdict& verdict);

// Adds where the ranks saved their work, if they did.
void AddLastWords(std::span<const Ending> endings, Verdict& verdict);

// For a job stopped by `signal`. Keeps the first cause that a rank gave of its
// own, since it may be that its last work could not be saved. Otherwise a rank
// that has saved it has the last word.
Verdict Interrupted(int signal, std::span<const Ending> endings);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_VERDICT_H_
