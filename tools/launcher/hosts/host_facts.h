// What an agent says of its host, before anything else.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_HOST_FACTS_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_HOST_FACTS_H_

#include <optional>
#include <string>
#include <vector>

#include "runtime/network/interfaces.h"
#include "tools/launcher/hosts/message_pipe.h"
#include "tools/launcher/placement.h"

namespace halay::launcher {

struct HostFacts {
  std::vector<Message> Describe() const;
  // Returns true at the last of those messages.
  bool Take(const Message& message);

  std::string version;
  std::vector<Core> cores;
  std::optional<double> quota;
  std::vector<network::Interface> interfaces;
  std::vector<std::string> rdma_ports;
  std::string beacon;
  int beacon_port = 0;
  int free_port = 0;  // Kept for PyTorch's store, should rank 0 be here.
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_HOST_FACTS_H_
