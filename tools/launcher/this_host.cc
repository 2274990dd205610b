#include "tools/launcher/this_host.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"

namespace halay::launcher {
namespace {

std::string AddressText(int family, const void* address) {
  std::array<char, INET6_ADDRSTRLEN> text = {};
  inet_ntop(family, address, text.data(), text.size());
  return text.data();
}

std::string FirstLabel(const std::string& name) {
  return name.substr(0, name.find('.'));
}

}  // namespace

std::string HostName() {
  utsname names = {};
  uname(&names);
  return names.nodename;
}

std::vector<HostSlots> MergeThisHost(const std::vector<HostSlots>& hosts) {
  const ThisHost here;
  std::vector<HostSlots> merged;
  for (const HostSlots& entry : hosts) {
    if (!here.IsCalled(entry.host)) {
      merged.push_back(entry);
      continue;
    }
    const auto own = std::ranges::find(merged, kThisHost, &HostSlots::host);
    if (own == merged.end()) {
      merged.push_back({kThisHost, entry.slots});
    } else {
      own->slots = std::min(own->slots + entry.slots, kMaxSlots);
    }
  }
  return merged;
}

ThisHost::ThisHost()
    : name_(absl::AsciiStrToLower(HostName())), addresses_({"::1"}) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return;
  for (const ifaddrs* next = first; next != nullptr; next = next->ifa_next) {
    const sockaddr* address = next->ifa_addr;
    if (address == nullptr) continue;
    if (address->sa_family == AF_INET) {
      addresses_.insert(AddressText(
          AF_INET, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr));
    } else if (address->sa_family == AF_INET6) {
      addresses_.insert(AddressText(
          AF_INET6,
          &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr));
    }
  }
  freeifaddrs(first);
}

bool ThisHost::IsCalled(const std::string& host) const {
  const std::string without_zone = host.substr(0, host.find('%'));
  for (const int family : {AF_INET, AF_INET6}) {
    in6_addr address = {};
    if (inet_pton(family, without_zone.c_str(), &address) != 1) continue;
    const std::string text = AddressText(family, &address);
    return text.starts_with("127.") || addresses_.contains(text);
  }
  // Either side may leave the domain out.
  return FirstLabel(host) == "localhost" || host == name_ ||
         host == FirstLabel(name_) || FirstLabel(host) == name_;
}

}  // namespace halay::launcher
