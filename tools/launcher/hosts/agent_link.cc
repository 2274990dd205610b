#include "tools/launcher/hosts/agent_link.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "runtime/launch_contract.h"
#include "tools/launcher/hosts/agent_protocol.h"
#include "tools/launcher/this_host.h"

namespace halay::launcher {
namespace {

constexpr absl::Duration kGreetingTime = absl::Minutes(1);
constexpr absl::Duration kPingInterval = absl::Milliseconds(500);
// A launcher that is merely slow must not lose its job.
constexpr absl::Duration kAgentsMargin = absl::Seconds(30);
// For ssh to say why it has ended. A master connection may keep its stderr.
constexpr absl::Duration kLastWordsTime = absl::Seconds(1);

// Nothing of the user's is in it, so no login shell can misread any of that.
Command AgentCommand(const std::string& host, const SshOptions& ssh) {
  Command command = {.arguments = {OwnProgram(), "agent"},
                     .environment = {{kTokenVariable, std::nullopt}}};
  if (host == kThisHost) return command;
  // No prompt could be answered from the background.
  std::vector<std::string>& words = command.arguments;
  words = {"ssh", "-T", "-x", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30"};
  // A new master would leave the group, and be signalled as a rank's child.
  words.insert(words.end(), {"-o", "ControlMaster=no"});
  if (ssh.port) words.insert(words.end(), {"-p", absl::StrCat(*ssh.port)});
  if (ssh.identity_file) words.insert(words.end(), {"-i", *ssh.identity_file});
  words.insert(
      words.end(),
      {"--", host,
       absl::StrCat(
           R"(exec sh -c '[ -x "$1" ] || set halay; exec "$1" agent' sh ')",
           absl::StrReplaceAll(OwnProgram(), {{"'", R"('\'')"}}), "'")});
  return command;
}

std::string Advice(std::string_view complaint) {
  if (absl::StrContains(complaint, "Host key verification")) {
    return "connect to it once with ssh, to accept its key";
  }
  if (absl::StrContains(complaint, "Permission denied (")) {
    return "ssh must work without a prompt: use ssh-copy-id, ssh-add or -i";
  }
  if (absl::StrContains(complaint, "halay: not found")) {
    return absl::StrCat("install Halay there as ", OwnProgram(),
                        ", or on its PATH");
  }
  return "";
}

}  // namespace

AgentLink::AgentLink(const std::string& host, const SshOptions& ssh,
                     absl::Duration patience, absl::Time now)
    : patience_(patience), last_heard_(now) {
  std::array<int, 2> ends;
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    loss_ = absl::StrCat("cannot make a pipe: ", std::strerror(errno));
    return;
  }
  const UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  Command command = AgentCommand(host, ssh);
  command.stdin_fd = reader.get();
  absl::StatusOr<Process> process = Spawn(command);
  if (!process.ok()) {
    loss_ = std::string(process.status().message());
    return;
  }
  process_ = *std::move(process);
  process_.failure = UniqueFd();
  agent_ = MessagePipe(std::move(process_.out), std::move(writer));
}

std::vector<Message> AgentLink::Tick(absl::Time now) {
  if (loss_) return {};
  std::vector<Message> news;
  const bool was_open = !agent_.ended();
  for (Message& message : agent_.Exchange()) {
    last_heard_ = now;
    if (!greeted_) {
      greeted_ = facts_.Take(message);
    } else if (!message.Is(kPong)) {
      news.push_back(std::move(message));
    }
  }
  ReadComplaints();
  const absl::Duration allowed = greeted_ ? patience_ : kGreetingTime;
  if (greeted_ && facts_.version != HALAY_VERSION) {
    Lose(absl::StrCat("it has Halay ", facts_.version,
                      ", and this host has " HALAY_VERSION
                      "; install the same on both"));
  } else if (agent_.ended()) {
    if (was_open) last_heard_ = now;
    if (!process_.err.valid() || now - last_heard_ > kLastWordsTime)
      Lose(ExplainEnd());
  } else if (now - last_heard_ > allowed) {
    Lose(absl::StrCat("it has not answered for ", absl::ToInt64Seconds(allowed),
                      " s"));
  } else if (greeted_ &&
             absl::AbsDuration(absl::Now() - last_ping_) >= kPingInterval) {
    last_ping_ = absl::Now();
    Send({kPing, absl::ToInt64Seconds(patience_ + kAgentsMargin)});
  }
  return news;
}

void AgentLink::ReadComplaints() {
  std::array<char, kMaxCauseBytes> buffer;
  const ssize_t size = read(process_.err.get(), buffer.data(), buffer.size());
  if (size == 0) process_.err = UniqueFd();
  if (size <= 0) return;
  if (complaints_.size() > kMaxCauseBytes) {
    complaints_.erase(0, complaints_.size() - kMaxCauseBytes);
  }
  complaints_.append(buffer.data(), size);
}

std::string AgentLink::ExplainEnd() const {
  std::string_view last = absl::StripAsciiWhitespace(complaints_);
  last.remove_prefix(last.rfind('\n') + 1);
  // Once it has greeted, the last line may be no more than a banner.
  if (greeted_ || last.empty()) return "the connection to it has closed";
  const std::string advice = Advice(last);
  return absl::StrCat(last, advice.empty() ? "" : "; ", advice);
}

void AgentLink::Lose(std::string why) {
  loss_ = std::move(why);
  // ssh closes its lifeline. One that has ended may have been reaped already.
  if (!agent_.ended()) process_.KillGroup();
  agent_ = MessagePipe();
  process_ = Process();
}

std::vector<pollfd> AgentLink::awaited() const {
  std::vector<pollfd> awaited = agent_.awaited();
  awaited.push_back({.fd = process_.err.get(), .events = POLLIN});
  return awaited;
}

}  // namespace halay::launcher
