#include "tools/launcher/hosts/remote_processes.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "absl/status/status.h"
#include "tools/launcher/hosts/command_words.h"

namespace halay::launcher {
namespace {

// Beyond this, a reader that stalls holds up the ranks, as it would here.
constexpr size_t kMaxBacklogBytes = size_t{1} << 20;

}  // namespace

absl::StatusOr<Process> RemoteProcesses::Start(pid_t id, const Command& command,
                                               AgentLink& link) {
  Process process = {.pid = id};
  const std::array readers = {&process.out, &process.err, &process.failure};
  std::array<Stream, kStreams> streams;
  for (int stream = 0; stream < kStreams; ++stream) {
    std::array<int, 2> ends;
    if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
      return absl::ErrnoToStatus(
          errno, "cannot make a rank's pipes; ulimit -n may be too low");
    }
    *readers[stream] = UniqueFd(ends[0]);
    streams[stream].pipe = UniqueFd(ends[1]);
  }
  streams_.emplace(id, std::move(streams));
  alive_.insert(id);
  ++starts_;
  idle_ = false;
  Message message = {kStart, id};
  AddCommand(command, message);
  link.Send(message);
  return process;
}

std::vector<RemoteStatus> RemoteProcesses::Tick(
    const std::vector<Message>& news, AgentLink& link) {
  std::vector<RemoteStatus> statuses;
  for (const Message& message : news) {
    const int id = message.Number(1);
    const int number = message.Number(2);
    if (message.Is(kIdle)) {
      idle_ = message.Number(1) == starts_;
    } else if (message.Is(kStatus) && alive_.contains(id)) {
      statuses.push_back({id, number});
      if (WIFEXITED(number) || WIFSIGNALED(number)) alive_.erase(id);
    } else if (message.Is(kOutput) && streams_.contains(id) && number >= 0 &&
               number < kStreams) {
      Stream& stream = streams_.at(id)[number];
      const std::string bytes = message.Text(3);
      stream.backlog += bytes;
      stream.ended = bytes.empty();
    }
  }
  if (link.loss()) {
    for (const pid_t id : std::exchange(alive_, {})) {
      statuses.push_back(
          {id, SIGKILL, "was lost with its host (" + *link.loss() + ")"});
    }
    for (auto& [id, streams] : streams_) {
      for (Stream& stream : streams) stream.ended = true;
    }
    starts_ = 0;
    idle_ = true;
  }
  Flush(link);
  if (const bool hold = Backlog() > kMaxBacklogBytes; hold != holding_) {
    holding_ = hold;
    link.Send({kHold, hold ? 1 : 0});
  }
  return statuses;
}

void RemoteProcesses::Flush(AgentLink& link) {
  for (auto& [id, streams] : streams_) {
    for (int number = 0; number < kStreams; ++number) {
      auto& [pipe, backlog, ended] = streams[number];
      if (!backlog.empty() && pipe.valid()) {
        const ssize_t size = write(pipe.get(), backlog.data(), backlog.size());
        if (size > 0) backlog.erase(0, size);
        if (size < 0 && errno == EPIPE) {
          pipe = UniqueFd();
          link.Send({kUnread, id, number});
        }
      }
      // Only the start of a cause is ever read.
      if (!pipe.valid() || number == kFailureStream) backlog.clear();
      if (ended && backlog.empty()) pipe = UniqueFd();
    }
  }
}

size_t RemoteProcesses::Backlog() const {
  size_t bytes = 0;
  for (const auto& [id, streams] : streams_) {
    for (const Stream& stream : streams) bytes += stream.backlog.size();
  }
  return bytes;
}

std::vector<pollfd> RemoteProcesses::awaited() const {
  std::vector<pollfd> awaited;
  for (const auto& [id, streams] : streams_) {
    for (const Stream& stream : streams) {
      if (stream.backlog.empty()) continue;
      awaited.push_back({.fd = stream.pipe.get(), .events = POLLOUT});
    }
  }
  return awaited;
}

}  // namespace halay::launcher
