// How the launcher and an agent talk. No call blocks.
//
// A message is a line of escaped words after a mark. A login shell may print to
// the same stream, and its lines lack the mark.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_MESSAGE_PIPE_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_MESSAGE_PIPE_H_

#include <poll.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tools/launcher/unique_fd.h"

namespace halay::launcher {

class Message {
 public:
  Message(std::initializer_list<absl::AlphaNum> words);
  explicit Message(std::vector<std::string> words);

  void Add(const absl::AlphaNum& word) { words_.emplace_back(word.Piece()); }

  // Word 0 is the kind. One that is missing is empty, or 0.
  bool Is(std::string_view kind) const { return Text(0) == kind; }
  std::string Text(size_t index) const;
  int Number(size_t index) const;
  const std::vector<std::string>& words() const { return words_; }

 private:
  std::vector<std::string> words_;
};

class MessagePipe {
 public:
  MessagePipe() = default;
  MessagePipe(UniqueFd in, UniqueFd out);

  // What the pipe has no room for waits, in order, for a later Exchange.
  void Send(const Message& message);
  // Writes what waits, and returns what has come.
  std::vector<Message> Exchange();
  // The other side reads to the end.
  void StopSending();

  // Whether nothing more will come.
  bool ended() const { return !in_.valid(); }
  size_t unsent_bytes() const { return unsent_.size(); }
  std::vector<pollfd> awaited() const;

 private:
  void Flush();

  UniqueFd in_;
  UniqueFd out_;
  std::string partial_;
  std::string unsent_;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_MESSAGE_PIPE_H_
