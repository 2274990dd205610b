// The launcher's end of its socket to one coordinator. No call blocks.

#ifndef HALAY_TOOLS_LAUNCHER_NOTICE_CHANNEL_H_
#define HALAY_TOOLS_LAUNCHER_NOTICE_CHANNEL_H_

#include <poll.h>

#include <deque>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "tools/launcher/unique_fd.h"

namespace halay::launcher {

class NoticeChannel {
 public:
  // Returns the coordinator's end, and forgets what an earlier one left unread.
  absl::StatusOr<UniqueFd> Open();

  // What the socket has no room for waits, in order, for a later Flush.
  void Send(std::string notice);
  void Flush();
  std::optional<std::string> Receive();

  pollfd awaited() const;

 private:
  UniqueFd socket_;
  std::deque<std::string> unsent_;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_NOTICE_CHANNEL_H_
