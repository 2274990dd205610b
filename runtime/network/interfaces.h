// This host's network interfaces.

#ifndef HALAY_RUNTIME_NETWORK_INTERFACES_H_
#define HALAY_RUNTIME_NETWORK_INTERFACES_H_

#include <optional>
#include <string>
#include <vector>

namespace halay::network {

struct Interface {
  std::string name;
  std::string address;
  std::string subnet;  // The same text on all hosts of that subnet.
  int megabits = 0;    // A second. 0 if the driver does not say.
};

// Those that are up, without loopback. Each has its first IPv4 address, which
// UCX would take too, or else its first IPv6 one that is not link-local.
std::vector<Interface> ListInterfaces();

// The one by which packets to `host` leave. Many systems resolve their own name
// to loopback; it is then the one of the default route. Sends nothing to
// `host`.
std::optional<Interface> InterfaceToward(const std::string& host);

// The ports of RDMA devices that are active, as UCX names them: "mlx5_0:1".
std::vector<std::string> RdmaPorts();

// For UCX_NET_DEVICES: it keeps TCP to one interface, and allows any RDMA.
std::string UcxDevices(const std::string& interface,
                       const std::vector<std::string>& rdma_ports);

}  // namespace halay::network

#endif  // HALAY_RUNTIME_NETWORK_INTERFACES_H_
