#include "tools/launcher/hosts/message_pipe.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace halay::launcher {
namespace {

constexpr std::string_view kMark = "\001halay\t";
// Above the longest command line, with every byte escaped.
constexpr size_t kMaxLineBytes = size_t{32} << 20;

std::optional<Message> Parse(std::string_view line) {
  const size_t mark = line.find(kMark);
  if (mark == std::string_view::npos) return std::nullopt;
  std::vector<std::string> words;
  for (const std::string_view word :
       absl::StrSplit(line.substr(mark + kMark.size()), '\t')) {
    if (!absl::CUnescape(word, &words.emplace_back())) return std::nullopt;
  }
  return Message(std::move(words));
}

}  // namespace

Message::Message(std::initializer_list<absl::AlphaNum> words) {
  for (const absl::AlphaNum& word : words) Add(word);
}

Message::Message(std::vector<std::string> words) : words_(std::move(words)) {}

std::string Message::Text(size_t index) const {
  return index < words_.size() ? words_[index] : "";
}

int Message::Number(size_t index) const {
  int number = 0;
  return absl::SimpleAtoi(Text(index), &number) ? number : 0;
}

MessagePipe::MessagePipe(UniqueFd in, UniqueFd out)
    : in_(std::move(in)), out_(std::move(out)) {
  for (const int fd : {in_.get(), out_.get()}) {
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
  }
}

void MessagePipe::Send(const Message& message) {
  if (!out_.valid()) return;
  unsent_ += kMark;
  for (const std::string& word : message.words()) {
    absl::StrAppend(&unsent_, absl::Utf8SafeCEscape(word), "\t");
  }
  unsent_.back() = '\n';
  Flush();
}

void MessagePipe::Flush() {
  if (unsent_.empty()) return;
  const ssize_t size = write(out_.get(), unsent_.data(), unsent_.size());
  if (size >= 0) {
    unsent_.erase(0, size);
  } else if (errno != EAGAIN && errno != EINTR) {
    StopSending();
  }
}

void MessagePipe::StopSending() {
  out_ = UniqueFd();
  unsent_.clear();
}

std::vector<Message> MessagePipe::Exchange() {
  Flush();
  if (ended()) return {};
  std::array<char, 65536> buffer;
  const ssize_t size = read(in_.get(), buffer.data(), buffer.size());
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (size <= 0 || partial_.size() > kMaxLineBytes) {
    in_ = UniqueFd();
    return {};
  }
  std::vector<Message> messages;
  std::string_view rest(buffer.data(), size);
  for (size_t end = rest.find('\n'); end != std::string_view::npos;
       end = rest.find('\n')) {
    partial_ += rest.substr(0, end);
    rest.remove_prefix(end + 1);
    if (std::optional<Message> message = Parse(std::exchange(partial_, {}))) {
      messages.push_back(*std::move(message));
    }
  }
  partial_ += rest;
  return messages;
}

std::vector<pollfd> MessagePipe::awaited() const {
  return {{.fd = in_.get(), .events = POLLIN},
          {.fd = unsent_.empty() ? -1 : out_.get(), .events = POLLOUT}};
}

}  // namespace halay::launcher
