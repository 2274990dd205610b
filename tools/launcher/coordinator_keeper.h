// Keeps a coordinator running at one address, and tells it what it needs to
// know of the ranks' processes. No call blocks.

#ifndef HALAY_TOOLS_LAUNCHER_COORDINATOR_KEEPER_H_
#define HALAY_TOOLS_LAUNCHER_COORDINATOR_KEEPER_H_

#include <poll.h>
#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "tools/launcher/child.h"
#include "tools/launcher/notice_channel.h"
#include "tools/launcher/output_relay.h"
#include "tools/launcher/process.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {

class CoordinatorKeeper {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnGroup(int size) = 0;
    virtual void OnEvict(int slot, int incarnation, const std::string& why) = 0;
    // Whatever it was about to say is lost.
    virtual void OnCoordinatorLost() = 0;
  };

  struct Options {
    Command command;  // Without --size, --min_size and --listen.
    int size = 1;
    std::optional<int> min_size;  // Of an elastic job.
    std::string listen;           // Empty leaves it to the coordinator.
    absl::Duration patience;      // With a coordinator that is stopped.
  };

  CoordinatorKeeper(OutputRelay& relay, Listener& listener)
      : relay_(relay), listener_(listener) {}

  // Call it once. In time there is an address or a failure.
  void Start(Options options, absl::Time now);
  // Call it whenever one of `awaited` is ready, and several times a second.
  void Tick(absl::Time now);
  // Takes any child's status from waitpid.
  void Observe(pid_t pid, int status, absl::Time now);
  // From now on it is not restarted.
  void Release() { released_ = true; }

  void RankStarted(int slot);
  void RankEnded(int slot, int incarnation, const Ending& ending);
  void Retire(int slot, int incarnation);

  std::vector<pollfd> awaited() const;
  // Its process and group, or 0 between two of them.
  pid_t pid() const { return child_ && child_->alive() ? child_->pid() : 0; }
  const std::string& address() const { return address_; }
  // Set once the job has lost its coordinator for good.
  const std::optional<Verdict>& failure() const { return failure_; }

 private:
  struct Slot {
    bool alive = true;
    std::vector<std::string> notices;  // Of its latest process.
  };

  void Launch(absl::Time now);
  int Size() const;
  void Tell(int slot, std::string notice);
  void ReadGreeting();
  void ReadNotices(absl::Time now);
  void Ended(const Ending& ending, absl::Time now);
  void FailSilent();

  OutputRelay& relay_;
  Listener& listener_;
  Options options_;
  std::map<int, Slot> slots_;
  std::string address_;
  std::optional<Verdict> failure_;
  bool replaceable_ = false;  // Whether any has said that it serves.
  bool released_ = false;
  int quick_deaths_ = 0;
  std::optional<absl::Time> restart_at_;

  // Of the latest process.
  std::optional<Child> child_;
  NoticeChannel channel_;
  std::string greeting_;  // Its first line, so far.
  absl::Time started_;
  std::optional<absl::Time> serving_since_;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_COORDINATOR_KEEPER_H_
