#include "tools/launcher/coordinator_keeper.h"

#include <unistd.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "runtime/launch_contract.h"

namespace halay::launcher {
namespace {

constexpr const char* kTag = "[coordinator] ";
constexpr std::string_view kListening = "listening on ";
constexpr absl::Duration kStartTimeout = absl::Seconds(60);

// One that has served for this long was not part of a crash loop.
constexpr absl::Duration kSteady = absl::Seconds(5);
constexpr int kMaxQuickDeaths = 6;
// Grows with each attempt that never served, as when the port is still busy.
constexpr absl::Duration kRetryDelay = absl::Milliseconds(200);

}  // namespace

void CoordinatorKeeper::Start(Options options, absl::Time now) {
  options_ = std::move(options);
  Launch(now);
}

void CoordinatorKeeper::Launch(absl::Time now) {
  const absl::StatusOr<UniqueFd> socket = channel_.Open();
  if (!socket.ok()) {
    failure_ = CannotStart(socket.status());
    return;
  }
  Command command = options_.command;
  std::vector<std::string>& words = command.arguments;
  words.insert(words.begin() + 1, {"--size", absl::StrCat(Size())});
  if (options_.min_size) {
    words.insert(words.end(), {"--min_size", absl::StrCat(*options_.min_size)});
  }
  const std::string& listen = address_.empty() ? options_.listen : address_;
  if (!listen.empty()) words.insert(words.end(), {"--listen", listen});
  command.inherited_fd = socket->get();
  command.environment[kLauncherFdVariable] = absl::StrCat(socket->get());
  // First, so that it knows of them before any rank can connect.
  for (const auto& [number, slot] : slots_) {
    for (const std::string& notice : slot.notices) channel_.Send(notice);
  }

  absl::StatusOr<Process> process = Spawn(command);
  if (!process.ok()) {
    failure_ = CannotStart(process.status());
    return;
  }
  relay_.Add({std::move(process->err), {kTag, STDERR_FILENO}});
  child_.emplace("the coordinator", *std::move(process));
  greeting_.clear();
  started_ = now;
  serving_since_.reset();
}

// A successor must wait for every live process, or it would split the job.
int CoordinatorKeeper::Size() const {
  if (!options_.min_size || slots_.empty()) return options_.size;
  int size = *options_.min_size;
  for (const auto& [number, slot] : slots_) {
    if (slot.alive) size = std::max(size, number + 1);
  }
  return size;
}

void CoordinatorKeeper::Tick(absl::Time now) {
  if (!child_) return;
  ReadGreeting();
  ReadNotices(now);
  channel_.Flush();
  child_->KillIfFrozen(now, options_.patience);
  if (released_ || failure_) return;
  if (address_.empty() && now - started_ > kStartTimeout) FailSilent();
  if (restart_at_ && now >= *restart_at_) {
    restart_at_.reset();
    Launch(now);
  }
}

// Byte by byte, to leave later lines to the relay.
void CoordinatorKeeper::ReadGreeting() {
  UniqueFd& out = child_->process().out;
  if (!out.valid()) return;
  char byte = 0;
  ssize_t got = 0;
  while ((got = read(out.get(), &byte, 1)) > 0 && byte != '\n') {
    greeting_ += byte;
  }
  if (got < 0) return;
  relay_.Add({std::move(out), {kTag, STDOUT_FILENO}});
  // One that has closed its output is about to end, which tells more.
  if (got == 0 || !address_.empty()) return;
  if (greeting_.starts_with(kListening)) {
    address_ = greeting_.substr(kListening.size());
  }
  if (address_.empty()) FailSilent();
}

void CoordinatorKeeper::FailSilent() {
  failure_ = {
      kExitFailure,
      absl::StrCat(options_.command.arguments.front(),
                   " did not say where it listens",
                   greeting_.empty() ? "" : "; it printed: ", greeting_)};
}

void CoordinatorKeeper::ReadNotices(absl::Time now) {
  while (const std::optional<std::string> notice = channel_.Receive()) {
    std::vector<std::string> words =
        absl::StrSplit(*notice, absl::MaxSplits(' ', 3));
    words.resize(4);
    int first = 0;
    int second = 0;
    if (words[0] == kServingNotice) {
      serving_since_ = now;
      replaceable_ = true;
    } else if (words[0] == kGroupNotice && absl::SimpleAtoi(words[1], &first)) {
      listener_.OnGroup(first);
    } else if (words[0] == kEvictNotice && absl::SimpleAtoi(words[1], &first) &&
               absl::SimpleAtoi(words[2], &second)) {
      listener_.OnEvict(first, second, words[3]);
    }
  }
}

void CoordinatorKeeper::Observe(pid_t pid, int status, absl::Time now) {
  if (!child_ || pid != this->pid()) return;
  const std::optional<Ending> ending = child_->Observe(status, now);
  if (!ending) return;
  ReadGreeting();
  ReadNotices(now);
  if (!released_ && !failure_) Ended(*ending, now);
}

void CoordinatorKeeper::Ended(const Ending& ending, absl::Time now) {
  if (!replaceable_ || address_.empty()) {
    if (ending.failed()) {
      failure_ = Blame(ending);
    } else if (address_.empty()) {
      FailSilent();
    }
    return;
  }
  listener_.OnCoordinatorLost();
  if (serving_since_ && now - *serving_since_ >= kSteady) quick_deaths_ = 0;
  if (++quick_deaths_ == kMaxQuickDeaths) {
    failure_ = {ending.failed() ? ending.code() : kExitFailure,
                absl::StrCat(Describe(ending), "; it has ended ", quick_deaths_,
                             " times in quick succession, and is not "
                             "restarted again")};
  } else if (serving_since_) {
    relay_.Say(Describe(ending) + "; restarting it");
    restart_at_ = now;
  } else {
    restart_at_ = now + quick_deaths_ * kRetryDelay;
  }
}

void CoordinatorKeeper::RankStarted(int slot) { slots_[slot] = {}; }

void CoordinatorKeeper::RankEnded(int slot, int incarnation,
                                  const Ending& ending) {
  slots_[slot].alive = false;
  Tell(slot, absl::StrCat(kEndedNotice, " ", slot, " ", incarnation, " ",
                          ending.code(), " it ", Fate(ending)));
}

void CoordinatorKeeper::Retire(int slot, int incarnation) {
  Tell(slot, absl::StrCat(kRetireNotice, " ", slot, " ", incarnation));
}

void CoordinatorKeeper::Tell(int slot, std::string notice) {
  channel_.Send(notice);
  slots_[slot].notices.push_back(std::move(notice));
}

std::vector<pollfd> CoordinatorKeeper::awaited() const {
  if (!child_) return {};
  return {channel_.awaited(),
          {.fd = child_->process().out.get(), .events = POLLIN}};
}

}  // namespace halay::launcher
