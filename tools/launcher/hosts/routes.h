// Chooses each host's network interface by what its peers have reached. It does
// no I/O.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_ROUTES_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_ROUTES_H_

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/network/interfaces.h"
#include "tools/launcher/hosts/host_facts.h"
#include "tools/launcher/hosts/message_pipe.h"

namespace halay::launcher {

// Whether the name begins with an entry, as for NCCL, where "=eth0" is exactly
// that one. An empty list allows all.
bool IsAllowed(const std::string& interface,
               const std::vector<std::string>& allowed);

// One round of probes. Hosts go by their names.
class Survey {
 public:
  // Only the `allowed` interfaces are tried.
  explicit Survey(std::vector<std::string> allowed)
      : allowed_(std::move(allowed)) {}

  void Plan(const std::string& witness, const std::string& target,
            const HostFacts& facts);
  // What each witness is to be sent.
  std::map<std::string, Message> Requests() const;
  void TakeAnswer(const std::string& witness, const Message& answer);
  // Those that have yet to answer.
  std::vector<std::string> Silent() const;

  // The target's interfaces that this witness has reached.
  std::vector<network::Interface> Reached(const std::string& witness,
                                          const std::string& target) const;
  // Those that all of `witnesses` have reached, as far as they have answered.
  std::vector<network::Interface> ReachedByAll(
      std::span<const std::string> witnesses, const std::string& target) const;
  // Such as "b reaches none of its addresses: 10.0.0.1 (eth0)".
  std::string ExplainFailure(std::span<const std::string> witnesses,
                             const std::string& target) const;

 private:
  struct Attempt {
    std::string target;
    network::Interface interface;
    std::string beacon;
    int port = 0;
    bool reached = false;
  };
  struct Witness {
    std::vector<Attempt> attempts;
    bool answered = false;
  };

  std::vector<std::string> allowed_;
  std::map<std::string, Witness> witnesses_;
};

// Given each host's usable interfaces, leaves out hosts that have none. UCX
// pairs devices of one subnet, so a subnet that more hosts share beats a
// faster.
std::map<std::string, network::Interface> ChooseInterfaces(
    const std::map<std::string, std::vector<network::Interface>>& usable);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_ROUTES_H_
