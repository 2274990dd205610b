// The names of the host that the launcher runs on.

#ifndef HALAY_TOOLS_LAUNCHER_THIS_HOST_H_
#define HALAY_TOOLS_LAUNCHER_THIS_HOST_H_

#include <set>
#include <string>
#include <vector>

#include "tools/launcher/host_list.h"

namespace halay::launcher {

std::string HostName();

// Stands for this host in a list, whatever the user has called it.
inline constexpr const char* kThisHost = "";

// For messages.
inline std::string NameOf(const std::string& host) {
  return host == kThisHost ? HostName() : host;
}

// With the entries for this host added up, in the place of the first.
std::vector<HostSlots> MergeThisHost(const std::vector<HostSlots>& hosts);

// Never asks a name server, which could keep the launcher waiting.
class ThisHost {
 public:
  ThisHost();

  // `host` is a name or an address, in lower case.
  bool IsCalled(const std::string& host) const;

 private:
  std::string name_;
  std::set<std::string> addresses_;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_THIS_HOST_H_
