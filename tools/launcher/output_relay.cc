#include "tools/launcher/output_relay.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

namespace halay::launcher {

OutputRelay::OutputRelay(UniqueFd event)
    : asked_(std::move(event)), thread_([this] { Run(); }) {}

void OutputRelay::Ask(Request request) {
  const absl::MutexLock lock(mutex_);
  requests_.push_back(std::move(request));
  eventfd_write(asked_.get(), 1);
}

void OutputRelay::Run() {
  std::vector<pollfd> polled;
  do {
    sources_.remove_if([](const Source& old) { return !old.pipe.valid(); });
    polled.clear();
    for (const Source& source : sources_) {
      polled.push_back({.fd = source.pipe.get(), .events = POLLIN});
    }
    polled.push_back({.fd = asked_.get(), .events = POLLIN});
    poll(polled.data(), polled.size(), -1);
    auto next = polled.begin();
    for (Source& source : sources_) {
      if ((next++)->revents != 0) Copy(source);
    }
  } while (polled.back().revents == 0 || Serve());
  finished_ = true;
  kill(getpid(), SIGCHLD);
}

bool OutputRelay::Serve() {
  eventfd_t count = 0;
  eventfd_read(asked_.get(), &count);
  std::vector<Request> requests;
  {
    const absl::MutexLock lock(mutex_);
    requests.swap(requests_);
  }
  for (Request& request : requests) {
    if (Source* source = std::get_if<Source>(&request)) {
      sources_.push_back(std::move(*source));
      continue;
    }
    CatchUp();
    if (const Last* last = std::get_if<Last>(&request)) {
      for (Source& source : sources_) Close(source);
      if (!last->message.empty()) console_.Say(last->message);
      return false;
    }
    console_.Say(std::get<std::string>(request));
  }
  return true;
}

// A process outside the job may hold a pipe open, and even keep writing.
void OutputRelay::CatchUp() {
  for (Source& source : sources_) {
    int left = 0;
    ioctl(source.pipe.get(), FIONREAD, &left);
    while (left > 0 && source.pipe.valid())
      left -= static_cast<int>(Copy(source));
  }
}

size_t OutputRelay::Copy(Source& source) {
  std::array<char, 65536> buffer;
  const ssize_t size =
      TEMP_FAILURE_RETRY(read(source.pipe.get(), buffer.data(), buffer.size()));
  if (size < 0 && errno == EAGAIN) return 0;
  if (size > 0 && console_.Feed(source.stream,
                                {buffer.data(), static_cast<size_t>(size)})) {
    return size;
  }
  Close(source);
  return 0;
}

void OutputRelay::Close(Source& source) {
  console_.End(source.stream);
  source.pipe = UniqueFd();
}

}  // namespace halay::launcher
