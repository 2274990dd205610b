// Starts one process of a job.

#ifndef HALAY_TOOLS_LAUNCHER_PROCESS_H_
#define HALAY_TOOLS_LAUNCHER_PROCESS_H_

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tools/launcher/unique_fd.h"

namespace halay::launcher {

struct Command {
  std::vector<std::string> arguments;  // The first is looked up on PATH.
  // Changes to this process's environment; nullopt removes a variable.
  std::map<std::string, std::optional<std::string>> environment;
  // Set unless the above or this process's environment has them.
  std::map<std::string, std::string> defaults;
  std::vector<int> cpus;  // Empty keeps this process's affinity.
  int stdin_fd = -1;    // One of this process. Without it, it reads /dev/null.
  int failure_fd = -1;  // Its number for Process::failure, if any.
  int inherited_fd = -1;  // One of this process, under the same number.
};

// A child that leads a process group of its own, or a stand-in for an agent's.
struct Process {
  void KillGroup() const;

  pid_t pid = -1;
  // The reading ends of its pipes. They never block.
  UniqueFd out;
  UniqueFd err;
  UniqueFd failure;
  // When this closes, however that happens, the kernel kills the whole group.
  UniqueFd lifeline;
  // Of a stand-in, whose pid is only a number.
  std::string host;
  std::function<void()> kill_remotely;
};

// Returns once the program runs. The error is NotFound if it does not exist.
absl::StatusOr<Process> Spawn(const Command& command);

// Replaces this process with a program. Returns only to fail, as Spawn does.
absl::Status Become(const std::vector<std::string>& arguments);

// For a process with a few descriptors for each rank or host. Its children get
// the higher limit too.
void RaiseFileLimit();

// The path of this executable.
std::string OwnProgram();

// One of Halay's own programs is taken from beside this executable, so that
// versions match. Any other name is returned as it is.
std::string PreferSibling(const std::string& program);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_PROCESS_H_
