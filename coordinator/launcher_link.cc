#include "coordinator/launcher_link.h"

#include <sys/socket.h>
#include <sys/types.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "runtime/launch_contract.h"

namespace halay::coordinator {

LauncherLink LauncherLink::FromEnvironment() {
  const char* text = std::getenv(kLauncherFdVariable);
  int descriptor = -1;
  int type = 0;
  socklen_t size = sizeof(type);
  LauncherLink link;
  if (text != nullptr && absl::SimpleAtoi(text, &descriptor) &&
      getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &size) == 0 &&
      type == SOCK_SEQPACKET) {
    link.descriptor_ = descriptor;
  }
  return link;
}

void LauncherLink::Send(std::string_view notice) const {
  if (descriptor_ < 0) return;
  send(descriptor_, notice.data(), std::min(notice.size(), kMaxNoticeBytes),
       MSG_DONTWAIT | MSG_NOSIGNAL);
}

std::optional<std::string> LauncherLink::Receive() {
  if (descriptor() < 0) return std::nullopt;
  std::string notice(kMaxNoticeBytes, '\0');
  const ssize_t size =
      recv(descriptor_, notice.data(), notice.size(), MSG_DONTWAIT);
  if (size <= 0) {
    hung_up_ = size == 0 || (errno != EAGAIN && errno != EINTR);
    return std::nullopt;
  }
  notice.resize(size);
  return notice;
}

}  // namespace halay::coordinator
