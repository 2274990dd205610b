// A running process of the job, and why the launcher killed it, if it did.

#ifndef HALAY_TOOLS_LAUNCHER_CHILD_H_
#define HALAY_TOOLS_LAUNCHER_CHILD_H_

#include <sys/types.h>

#include <optional>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "tools/launcher/process.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {

class Child {
 public:
  Child(std::string name, Process process)
      : name_(std::move(name)), process_(std::move(process)) {}

  // Takes its status from waitpid, which may also be a stop or a resumption.
  // The ending has no cause yet.
  std::optional<Ending> Observe(int status, absl::Time now);

  // Kills its process group. `fate` is a predicate, such as "was evicted".
  void Kill(std::string fate);
  void KillIfFrozen(absl::Time now, absl::Duration patience);

  bool alive() const { return alive_; }
  bool stopped() const { return stopped_since_.has_value(); }
  pid_t pid() const { return process_.pid; }
  Process& process() { return process_; }
  const Process& process() const { return process_; }

 private:
  std::string name_;
  Process process_;
  bool alive_ = true;
  std::optional<absl::Time> stopped_since_;
  std::string fate_;
  bool frozen_ = false;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_CHILD_H_
