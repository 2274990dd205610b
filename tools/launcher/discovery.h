// Asks the user's script, again and again, which hosts and slots there are. No
// call blocks.

#ifndef HALAY_TOOLS_LAUNCHER_DISCOVERY_H_
#define HALAY_TOOLS_LAUNCHER_DISCOVERY_H_

#include <poll.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tools/launcher/child.h"
#include "tools/launcher/host_list.h"
#include "tools/launcher/output_relay.h"
#include "tools/launcher/process.h"

namespace halay::launcher {

class Discovery {
 public:
  Discovery(const std::string& script, int default_slots, OutputRelay& relay);

  // Call it whenever one of `awaited` is ready, and several times a second.
  void Tick(absl::Time now);
  // Takes any child's status from waitpid.
  void Observe(pid_t pid, int status, absl::Time now);

  std::vector<pollfd> awaited() const;
  // The script's process and group, or 0 between two runs.
  pid_t pid() const { return run_ ? run_->pid() : 0; }
  // Unset until the script has first answered. This host is called kThisHost.
  const std::optional<std::vector<HostSlots>>& hosts() const { return hosts_; }
  // Why its first run failed. Later failures are only warned of.
  const absl::Status& status() const { return status_; }

 private:
  void ReadOutput(Child& run);
  absl::Status TakeList();
  void Conclude(const absl::Status& status, absl::Time now);

  const Command command_;
  const int default_slots_;
  OutputRelay& relay_;

  std::optional<Child> run_;  // Destroying it kills the script's group.
  absl::Time started_;
  std::string out_;
  std::string err_;
  absl::Time next_run_ = absl::InfinitePast();

  std::optional<std::vector<HostSlots>> hosts_;
  std::vector<HostSlots> last_listed_;
  absl::Status status_;
  bool failing_ = false;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_DISCOVERY_H_
