// The hosts of a job that has several: reaches each, finds the way between
// them, and runs processes on them. No call blocks. Without a list it does
// nothing.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_CLUSTER_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_CLUSTER_H_

#include <poll.h>
#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/network/interfaces.h"
#include "tools/launcher/host_list.h"
#include "tools/launcher/hosts/agent_link.h"
#include "tools/launcher/hosts/remote_processes.h"
#include "tools/launcher/hosts/routes.h"
#include "tools/launcher/output_relay.h"
#include "tools/launcher/process.h"
#include "tools/launcher/run_options.h"

namespace halay::launcher {

class Cluster {
 public:
  // A host that can take ranks.
  struct Site {
    HostFacts facts;
    network::Interface interface;
    std::string launcher_address;  // As this host reaches it.
  };

  Cluster(const RunOptions& options, OutputRelay& relay)
      : options_(options), relay_(relay) {}

  // Replaces the last list. An elastic job tries a lost host again and again.
  void List(const std::vector<HostSlots>& hosts) { listed_ = hosts; }
  // Call it whenever one of `awaited` is ready, and several times a second.
  std::vector<RemoteStatus> Tick(absl::Time now);

  // Whether every listed host can take ranks, or has been given up once.
  bool settled() const;
  // In a job of fixed size, why a host was given up. Others only warn of it.
  const std::optional<std::string>& failure() const { return failure_; }
  // The listed hosts that can take ranks.
  std::vector<HostSlots> Usable() const;
  // REQUIRES: `host` is or was usable.
  const Site& SiteOf(const std::string& host) const {
    return *hosts_.at(host).site;
  }
  // REQUIRES: that too, and it is not this host.
  absl::StatusOr<Process> Start(const std::string& host,
                                const Command& command);

  // For every process of the job on the other hosts.
  void Signal(int number);
  bool idle() const;
  bool flushed() const;
  // The agents kill whatever is left, and exit.
  void Close();

  // The groups that carry the conversations, which no signal should reach.
  std::set<pid_t> groups() const;
  std::vector<pollfd> awaited() const;

 private:
  enum class State { kNew, kSurveyed, kReady, kLost };

  struct Host {
    State state = State::kNew;
    std::optional<AgentLink> link;
    RemoteProcesses processes;
    std::optional<Site> site;
    std::vector<std::string> witnesses;  // In its survey.
    std::string last_loss;
    absl::Time lost_at;
  };

  void Connect(const std::string& name, absl::Time now);
  void BeginSurvey();
  void EndSurvey(absl::Time now);
  void Admit(const std::string& name, const network::Interface& interface,
             absl::Time now);
  void Lose(const std::string& name, const std::string& why, absl::Time now);
  bool IsListed(const std::string& name) const;

  const RunOptions& options_;
  OutputRelay& relay_;
  std::vector<HostSlots> listed_;
  std::map<std::string, Host> hosts_;
  std::optional<Survey> survey_;
  std::optional<std::string> failure_;
  bool closed_ = false;
  // Above every real process id, so that no signal could reach a stranger.
  pid_t next_id_ = (1 << 22) + 1;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_CLUSTER_H_
