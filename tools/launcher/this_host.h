// The names of the host that the launcher runs on.

#ifndef HALAY_TOOLS_LAUNCHER_THIS_HOST_H_
#define HALAY_TOOLS_LAUNCHER_THIS_HOST_H_

#include <set>
#include <string>

namespace halay::launcher {

std::string HostName();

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
