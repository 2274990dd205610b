// Stand-ins for the processes that one host's agent runs: each has pipes here,
// as a child would. No call blocks.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_REMOTE_PROCESSES_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_REMOTE_PROCESSES_H_

#include <poll.h>
#include <sys/types.h>

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/launcher/hosts/agent_link.h"
#include "tools/launcher/hosts/agent_protocol.h"
#include "tools/launcher/process.h"
#include "tools/launcher/unique_fd.h"

namespace halay::launcher {

// What waitpid would have said of one.
struct RemoteStatus {
  pid_t id = 0;
  int status = 0;
  std::string fate;  // If it went with its host, as a predicate.
};

class RemoteProcesses {
 public:
  // `id` stands for its pid.
  absl::StatusOr<Process> Start(pid_t id, const Command& command,
                                AgentLink& link);
  // Takes all that the link's Tick has returned.
  std::vector<RemoteStatus> Tick(const std::vector<Message>& news,
                                 AgentLink& link);

  // Whether nothing is left of them, nor of their children.
  bool idle() const { return idle_; }
  // Whether all the output that has come is in their pipes.
  bool flushed() const { return Backlog() == 0; }
  std::vector<pollfd> awaited() const;

 private:
  struct Stream {
    UniqueFd pipe;
    std::string backlog;
    bool ended = false;
  };

  void Flush(AgentLink& link);
  size_t Backlog() const;

  std::map<pid_t, std::array<Stream, kStreams>> streams_;
  std::set<pid_t> alive_;
  int starts_ = 0;  // On the present link.
  bool idle_ = true;
  bool holding_ = false;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_REMOTE_PROCESSES_H_
