#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_SSH_OPTIONS_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_SSH_OPTIONS_H_

#include <optional>
#include <string>

namespace halay::launcher {

// What is not given here is left to ssh and its configuration.
struct SshOptions {
  std::optional<int> port;
  std::optional<std::string> identity_file;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_SSH_OPTIONS_H_
