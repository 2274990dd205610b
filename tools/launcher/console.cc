#include "tools/launcher/console.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace halay::launcher {
namespace {

// Output that never ends a line is broken here, to bound memory.
constexpr size_t kMaxLineBytes = size_t{16} << 20;

constexpr std::string_view kEraseLine = "\r\x1b[K";
// A bar that wrapped could not be erased, and the window may have shrunk.
constexpr std::string_view kWrapOff = "\x1b[?7l";
constexpr std::string_view kWrapOn = "\x1b[?7h";

// Returns 0 or an errno value.
int WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {  // The caller's descriptor is non-blocking.
      pollfd writable = {.fd = fd, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

}  // namespace

std::optional<int> TerminalColumns() {
  winsize size = {};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;
}

bool Console::Feed(Stream& stream, std::string_view bytes) {
  const bool draws = terminal_ && stream.destination == STDERR_FILENO;
  Lines lines;
  if (stream.timestamps) {
    lines.time = absl::FormatTime("%Y-%m-%d %H:%M:%E3S ", absl::Now(),
                                  absl::LocalTimeZone());
  }
  for (const char byte : bytes) {
    if (byte == '\n') {
      EndLine(stream, lines);
    } else if (byte == '\r' && draws) {
      EndBar(stream);
    } else {
      if (stream.partial.size() == kMaxLineBytes) EndLine(stream, lines);
      stream.partial += byte;
    }
  }
  Log(stream, lines.logged);
  if (draws || !lines.shown.empty()) Print(stream.destination, lines.shown);
  return health_[stream.destination] != Health::kClosed;
}

void Console::End(Stream& stream) {
  if (!stream.partial.empty() || !stream.bar.empty()) Feed(stream, "\n");
}

void Console::Say(std::string_view message) {
  Print(STDERR_FILENO, absl::StrCat("halay: ", message, "\n"));
}

// As on a terminal, a line overwrites its stream's bar, and a bare newline
// keeps it. That also makes "text\r\n" an ordinary line.
void Console::EndLine(Stream& stream, Lines& lines) {
  const std::string& text =
      stream.partial.empty() ? stream.bar : stream.partial;
  absl::StrAppend(&lines.shown, lines.time, stream.tag, text, "\n");
  if (stream.log.valid())
    absl::StrAppend(&lines.logged, lines.time, text, "\n");
  stream.partial.clear();
  stream.bar.clear();
}

void Console::Log(Stream& stream, std::string_view lines) {
  const int error = WriteAll(stream.log.get(), lines);
  if (error == 0) return;
  stream.log = UniqueFd();
  Say(absl::StrCat("the file for ", stream.tag,
                   stream.destination == STDOUT_FILENO ? "stdout" : "stderr",
                   " ends here: ", std::strerror(error)));
}

void Console::EndBar(Stream& stream) {
  if (stream.partial.empty()) return;
  stream.bar = std::exchange(stream.partial, {});
  if (absl::StripAsciiWhitespace(stream.bar).empty()) stream.bar.clear();
  std::erase(bar_owners_, &stream);
  bar_owners_.push_back(&stream);
}

void Console::Print(int destination, std::string_view lines) {
  std::erase_if(bar_owners_,
                [](const Stream* stream) { return stream->bar.empty(); });
  if (bar_on_screen_) Write(STDERR_FILENO, kEraseLine);
  Write(destination, lines);
  bar_on_screen_ = !bar_owners_.empty();
  if (bar_on_screen_) {
    const Stream& latest = *bar_owners_.back();
    Write(STDERR_FILENO,
          absl::StrCat(kWrapOff, latest.tag, latest.bar, kWrapOn));
  }
}

void Console::Write(int destination, std::string_view bytes) {
  const int error = WriteAll(destination, bytes);
  Health& health = health_[destination];
  if (error == EPIPE) {
    health = Health::kClosed;
  } else if (error != 0 && health == Health::kGood) {
    // A full disk under the log is no reason to end the training.
    health = Health::kFailing;
    WriteAll(STDERR_FILENO,
             absl::StrCat("halay: the job's output is being lost: ",
                          std::strerror(error), "\n"));
  }
}

}  // namespace halay::launcher
