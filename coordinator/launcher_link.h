// The coordinator's end of the socket to its launcher.

#ifndef HALAY_COORDINATOR_LAUNCHER_LINK_H_
#define HALAY_COORDINATOR_LAUNCHER_LINK_H_

#include <optional>
#include <string>
#include <string_view>

namespace halay::coordinator {

// Without a launcher it sends and receives nothing. Never blocks.
class LauncherLink {
 public:
  static LauncherLink FromEnvironment();

  // Negative without a launcher, or once that has hung up.
  int descriptor() const { return hung_up_ ? -1 : descriptor_; }

  // From any thread.
  void Send(std::string_view notice) const;
  std::optional<std::string> Receive();

 private:
  int descriptor_ = -1;
  bool hung_up_ = false;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_LAUNCHER_LINK_H_
