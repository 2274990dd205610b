#include "tools/launcher/notice_channel.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "absl/status/status.h"
#include "runtime/launch_contract.h"

namespace halay::launcher {

absl::StatusOr<UniqueFd> NoticeChannel::Open() {
  std::array<int, 2> ends;
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make the coordinator's socket");
  }
  socket_ = UniqueFd(ends[0]);
  unsent_.clear();
  return UniqueFd(ends[1]);
}

void NoticeChannel::Send(std::string notice) {
  if (!socket_.valid()) return;
  notice.resize(std::min(notice.size(), kMaxNoticeBytes));
  unsent_.push_back(std::move(notice));
  Flush();
}

void NoticeChannel::Flush() {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    const std::string& notice = unsent_.front();
    if (send(socket_.get(), notice.data(), notice.size(),
             MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
      return;
    }
  }
}

std::optional<std::string> NoticeChannel::Receive() {
  if (!socket_.valid()) return std::nullopt;
  std::string notice(kMaxNoticeBytes, '\0');
  ssize_t size = 0;
  // A peer that died with notices unread causes one reset, ahead of its own.
  do {
    size = recv(socket_.get(), notice.data(), notice.size(), MSG_DONTWAIT);
  } while (size < 0 && errno == ECONNRESET);
  if (size > 0) return notice.substr(0, size);
  if (size == 0 || errno != EAGAIN) {
    socket_ = UniqueFd();
    unsent_.clear();
  }
  return std::nullopt;
}

pollfd NoticeChannel::awaited() const {
  pollfd wanted = {.fd = socket_.get(), .events = POLLIN};
  if (!unsent_.empty()) wanted.events |= POLLOUT;
  return wanted;
}

}  // namespace halay::launcher
