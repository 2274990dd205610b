#include "runtime/network/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "runtime/network/sockets.h"

namespace halay::network {
namespace {

namespace fs = std::filesystem;

std::string FirstLine(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

template <typename Address>
std::string Masked(const ifaddrs& entry) {
  std::string bytes(reinterpret_cast<const char*>(entry.ifa_addr),
                    sizeof(Address));
  const auto* mask = reinterpret_cast<const char*>(entry.ifa_netmask);
  for (size_t i = sizeof(sa_family_t); i < bytes.size(); ++i) {
    bytes[i] = static_cast<char>(bytes[i] & mask[i]);
  }
  SocketAddress subnet;
  std::memcpy(&subnet.storage, bytes.data(), bytes.size());
  return absl::StrCat(AddressText(subnet.get()), "/",
                      AddressText(entry.ifa_netmask));
}

// One for each address, those of IPv4 first.
std::vector<Interface> ListAddresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  std::vector<Interface> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* next = first; next != nullptr; next = next->ifa_next) {
      if (next->ifa_addr == nullptr || next->ifa_netmask == nullptr ||
          next->ifa_addr->sa_family != family ||
          (next->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING) {
        continue;
      }
      // An alias such as eth0:1 is no device.
      const std::string label = next->ifa_name;
      Interface one = {.name = label.substr(0, label.find(':')),
                       .address = AddressText(next->ifa_addr),
                       .subnet = family == AF_INET
                                     ? Masked<sockaddr_in>(*next)
                                     : Masked<sockaddr_in6>(*next)};
      if (one.address.starts_with("fe80:")) continue;
      if (!absl::SimpleAtoi(
              FirstLine(fs::path("/sys/class/net") / one.name / "speed"),
              &one.megabits) ||
          one.megabits < 0) {
        one.megabits = 0;
      }
      found.push_back(std::move(one));
    }
  }
  freeifaddrs(first);
  return found;
}

std::string DefaultRoute() {
  std::ifstream routes("/proc/net/route");
  for (std::string line; std::getline(routes, line);) {
    std::string name;
    std::string destination;
    std::istringstream(line) >> name >> destination;
    if (destination == "00000000") return name;
  }
  return "";
}

std::vector<fs::path> Entries(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; !error && next != end;
       next.increment(error)) {
    entries.push_back(next->path());
  }
  std::ranges::sort(entries);
  return entries;
}

}  // namespace

std::vector<Interface> ListInterfaces() {
  std::vector<Interface> interfaces;
  for (Interface& one : ListAddresses()) {
    if (std::ranges::count(interfaces, one.name, &Interface::name) == 0) {
      interfaces.push_back(std::move(one));
    }
  }
  return interfaces;
}

std::optional<Interface> InterfaceToward(const std::string& host) {
  const absl::StatusOr<std::vector<SocketAddress>> targets =
      Resolve(host, /*port=*/1);
  if (!targets.ok()) return std::nullopt;
  const std::vector<Interface> own = ListAddresses();
  for (const SocketAddress& target : *targets) {
    const absl::StatusOr<host::Descriptor> socket =
        BeginConnecting(target, SOCK_DGRAM);
    SocketAddress source;
    if (!socket.ok() ||
        getsockname(socket->get(), reinterpret_cast<sockaddr*>(&source.storage),
                    &source.size) != 0) {
      continue;
    }
    const auto found =
        std::ranges::find(own, AddressText(source.get()), &Interface::address);
    if (found != own.end()) return *found;
  }
  const auto found = std::ranges::find(own, DefaultRoute(), &Interface::name);
  if (found == own.end()) return std::nullopt;
  return *found;
}

std::vector<std::string> RdmaPorts() {
  // A container sees the devices even where it may not use them.
  if (Entries("/dev/infiniband").empty()) return {};
  std::vector<std::string> ports;
  for (const fs::path& device : Entries("/sys/class/infiniband")) {
    for (const fs::path& port : Entries(device / "ports")) {
      if (!FirstLine(port / "state").ends_with(" ACTIVE")) continue;
      ports.push_back(absl::StrCat(device.filename().string(), ":",
                                   port.filename().string()));
    }
  }
  return ports;
}

std::string UcxDevices(const std::string& interface,
                       const std::vector<std::string>& rdma_ports) {
  std::string devices = interface;
  for (const std::string& port : rdma_ports) {
    absl::StrAppend(&devices, ",", port);
  }
  return devices;
}

}  // namespace halay::network
