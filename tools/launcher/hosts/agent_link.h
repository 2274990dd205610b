// The launcher's end of its conversation with one agent. No call blocks.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_AGENT_LINK_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_AGENT_LINK_H_

#include <poll.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "tools/launcher/hosts/host_facts.h"
#include "tools/launcher/hosts/message_pipe.h"
#include "tools/launcher/hosts/ssh_options.h"
#include "tools/launcher/process.h"

namespace halay::launcher {

class AgentLink {
 public:
  // Starts an agent over SSH, or directly where `host` is kThisHost. It is lost
  // once it has been silent for `patience`.
  AgentLink(const std::string& host, const SshOptions& ssh,
            absl::Duration patience, absl::Time now);

  // Call it whenever one of `awaited` is ready, and several times a second.
  // Returns what the agent has said, other than its facts.
  std::vector<Message> Tick(absl::Time now);
  void Send(const Message& message) { agent_.Send(message); }
  // The agent kills what it has started, and exits.
  void Close() { agent_.StopSending(); }

  // Null until the agent has greeted.
  const HostFacts* facts() const { return greeted_ ? &facts_ : nullptr; }
  // Set once the agent is gone for good, or never came.
  const std::optional<std::string>& loss() const { return loss_; }
  // Of ssh, and its group. 0 after a loss.
  pid_t pid() const { return loss_ ? 0 : process_.pid; }
  std::vector<pollfd> awaited() const;

 private:
  void ReadComplaints();
  std::string ExplainEnd() const;
  void Lose(std::string why);

  const absl::Duration patience_;
  Process process_;
  MessagePipe agent_;
  HostFacts facts_;
  bool greeted_ = false;
  std::string complaints_;  // The end of ssh's stderr.
  std::optional<std::string> loss_;
  absl::Time last_heard_;
  absl::Time last_ping_ = absl::InfinitePast();  // By the real clock.
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_AGENT_LINK_H_
