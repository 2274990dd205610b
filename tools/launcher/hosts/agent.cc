#include "tools/launcher/hosts/agent.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <future>
#include <iostream>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "runtime/launch_contract.h"
#include "tools/launcher/guard.h"
#include "tools/launcher/hosts/agent_protocol.h"
#include "tools/launcher/hosts/beacon.h"
#include "tools/launcher/hosts/command_words.h"
#include "tools/launcher/hosts/examination.h"
#include "tools/launcher/hosts/host_facts.h"
#include "tools/launcher/hosts/message_pipe.h"
#include "tools/launcher/placement.h"
#include "tools/launcher/process.h"
#include "tools/launcher/process_tree.h"
#include "tools/launcher/reserved_port.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {
namespace {

constexpr int kTickMilliseconds = 200;
constexpr int kProbingTickMilliseconds = 10;
constexpr size_t kReadBytes = 65536;
// Beyond this, ranks' output waits in their pipes.
constexpr size_t kMaxUnsentBytes = size_t{256} << 10;

UniqueFd& StreamOf(Process& process, int stream) {
  if (stream == kFailureStream) return process.failure;
  return stream == 0 ? process.out : process.err;
}

Bearing BearingIn(const Message& message, size_t first) {
  return {message.Text(first), message.Text(first + 1),
          message.Number(first + 2)};
}

Message AnswerProbe(const Message& request) {
  std::vector<Bearing> bearings;
  for (size_t i = 1; i < request.words().size(); i += 3) {
    bearings.push_back(BearingIn(request, i));
  }
  Message answer = {kProbed};
  for (const bool reached : Probe(bearings)) answer.Add(reached ? 1 : 0);
  return answer;
}

class Agent {
 public:
  explicit Agent(int signals) : signals_(signals) {}

  absl::Status Greet();
  void Serve();

 private:
  void Poll();
  void Obey(const Message& message);
  void Enter(const Message& message);
  void Start(int id, Command command);
  void HandleSignal(int number);
  void Reap();
  // Returns how many bytes.
  size_t Forward(int id, int stream);
  // All that its pipes hold now.
  void CatchUp(int id);
  void ReportIdleness();

  const int signals_;
  // Made first, since a POSIX shell can redirect only to one digit.
  const UniqueFd failure_slot_{open("/dev/null", O_RDONLY | O_CLOEXEC)};
  MessagePipe launcher_{UniqueFd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)),
                        UniqueFd(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0))};
  absl::Duration patience_ = absl::Minutes(1);
  absl::Duration silence_;

  std::unique_ptr<Beacon> beacon_;
  std::future<Message> probing_;
  ReservedPort free_port_;

  std::map<int, Process> processes_;
  std::map<pid_t, int> alive_;  // To their ids.
  int starts_ = 0;
  bool idle_ = true;
  bool holding_ = false;
  bool stopping_ = false;
};

absl::Status Agent::Greet() {
  absl::StatusOr<std::vector<Core>> cores = AllowedCores();
  if (!cores.ok()) return cores.status();
  absl::StatusOr<std::unique_ptr<Beacon>> beacon = Beacon::Start();
  if (!beacon.ok()) return beacon.status();
  beacon_ = *std::move(beacon);
  absl::StatusOr<ReservedPort> port = ReservePort();
  if (!port.ok()) return port.status();
  free_port_ = *std::move(port);
  const HostFacts facts = {.version = HALAY_VERSION,
                           .cores = *std::move(cores),
                           .quota = CpuQuota(),
                           .interfaces = network::ListInterfaces(),
                           .rdma_ports = network::RdmaPorts(),
                           .beacon = beacon_->name(),
                           .beacon_port = beacon_->port(),
                           .free_port = free_port_.number};
  for (const Message& message : facts.Describe()) launcher_.Send(message);
  return absl::OkStatus();
}

void Agent::Serve() {
  while (!launcher_.ended() && silence_ < patience_ &&
         !(stopping_ && idle_ && launcher_.unsent_bytes() == 0)) {
    const absl::Time before = absl::Now();
    Poll();
    // A longer gap means that this process was stopped.
    silence_ += std::clamp(absl::Now() - before, absl::ZeroDuration(),
                           absl::Seconds(1));
    for (const Message& message : launcher_.Exchange()) Obey(message);
    if (probing_.valid() && probing_.wait_for(std::chrono::seconds(0)) ==
                                std::future_status::ready) {
      launcher_.Send(probing_.get());
    }
    ReportIdleness();
  }
  KillDescendants();
}

void Agent::Poll() {
  std::vector<pollfd> polled;
  std::vector<std::pair<int, int>> streams;
  if (!holding_ && launcher_.unsent_bytes() < kMaxUnsentBytes) {
    for (auto& [id, process] : processes_) {
      for (int stream = 0; stream < kStreams; ++stream) {
        if (!StreamOf(process, stream).valid()) continue;
        polled.push_back(
            {.fd = StreamOf(process, stream).get(), .events = POLLIN});
        streams.emplace_back(id, stream);
      }
    }
  }
  polled.push_back({.fd = signals_, .events = POLLIN});
  for (const pollfd& one : launcher_.awaited()) polled.push_back(one);
  poll(polled.data(), polled.size(),
       probing_.valid() ? kProbingTickMilliseconds : kTickMilliseconds);
  for (size_t i = 0; i < streams.size(); ++i) {
    if (polled[i].revents != 0) Forward(streams[i].first, streams[i].second);
  }
  signalfd_siginfo info = {};
  while (read(signals_, &info, sizeof(info)) > 0) {
    HandleSignal(static_cast<int>(info.ssi_signo));
  }
}

void Agent::Obey(const Message& message) {
  silence_ = absl::ZeroDuration();
  const int number = message.Number(1);
  if (message.Is(kPing)) {
    patience_ = absl::Seconds(number);
    launcher_.Send({kPong});
  } else if (message.Is(kProbe)) {
    probing_ = std::async(std::launch::async, AnswerProbe, message);
  } else if (message.Is(kMeasure)) {
    launcher_.Send({kMeasured, Measure(BearingIn(message, 1))});
  } else if (message.Is(kExamine)) {
    if (beacon_ != nullptr) beacon_->AllowMeasuring();
    launcher_.Send(Spell(ExamineThisHost()));
  } else if (message.Is(kEnter)) {
    Enter(message);
  } else if (message.Is(kStart)) {
    Start(number, CommandIn(message, 2));
  } else if (message.Is(kSignal)) {
    SignalDescendants(number);
  } else if (message.Is(kHold)) {
    holding_ = number != 0;
  } else if (message.Is(kKill) && processes_.contains(number)) {
    processes_.at(number).KillGroup();
  } else if (message.Is(kUnread) && processes_.contains(number)) {
    StreamOf(processes_.at(number), message.Number(2)) = UniqueFd();
  }
}

void Agent::Enter(const Message& message) {
  beacon_.reset();  // Also because setenv is safe only without other threads.
  for (size_t i = 2; i < message.words().size(); i += 2) {
    setenv(message.Text(i).c_str(), message.Text(i + 1).c_str(),
           /*overwrite=*/1);
  }
  const std::string folder = message.Text(1);
  if (chdir(folder.c_str()) == 0) {
    setenv("PWD", folder.c_str(), /*overwrite=*/1);
    return;
  }
  const std::string cause = std::strerror(errno);
  launcher_.Send(
      {kCaution, absl::StrCat("cannot enter ", folder, " (", cause,
                              "), so its ranks start in the home folder")});
}

void Agent::Start(int id, Command command) {
  ++starts_;
  idle_ = false;
  if (command.arguments.empty()) command.arguments.emplace_back();
  command.arguments.front() = PreferSibling(command.arguments.front());
  command.failure_fd = failure_slot_.get();
  command.environment[kFailureFdVariable] = absl::StrCat(command.failure_fd);
  absl::StatusOr<Process> process = Spawn(command);
  if (!process.ok()) {
    const Verdict verdict = CannotStart(process.status());
    launcher_.Send({kOutput, id, kFailureStream, verdict.message});
    launcher_.Send({kStatus, id, W_EXITCODE(verdict.exit_code, 0)});
    return;
  }
  alive_[process->pid] = id;
  processes_.emplace(id, *std::move(process));
}

void Agent::HandleSignal(int number) {
  if (number == GuardDiedSignal()) {
    KillDescendants();
    _exit(128 + SIGKILL);
  }
  if (number == SIGCHLD) {
    Reap();
  } else if (number == SIGTERM || number == SIGINT || number == SIGHUP) {
    // As when the host shuts down. The ranks may save their work.
    stopping_ = true;
    SignalDescendants(number);
  }
}

void Agent::Reap() {
  int status = 0;
  pid_t pid = 0;
  while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
    const auto found = alive_.find(pid);
    if (found == alive_.end()) continue;
    CatchUp(found->second);
    launcher_.Send({kStatus, found->second, status});
    if (WIFEXITED(status) || WIFSIGNALED(status)) alive_.erase(found);
  }
}

size_t Agent::Forward(int id, int stream) {
  UniqueFd& pipe = StreamOf(processes_.at(id), stream);
  std::string bytes(kReadBytes, '\0');
  const ssize_t size = read(pipe.get(), bytes.data(), bytes.size());
  if (size < 0) return 0;
  if (size == 0) pipe = UniqueFd();
  bytes.resize(size);
  launcher_.Send({kOutput, id, stream, bytes});
  return size;
}

void Agent::CatchUp(int id) {
  for (int stream = 0; stream < kStreams; ++stream) {
    int left = 0;
    ioctl(StreamOf(processes_.at(id), stream).get(), FIONREAD, &left);
    for (size_t size = 1; left > 0 && size > 0;
         left -= static_cast<int>(size)) {
      size = Forward(id, stream);
    }
  }
}

void Agent::ReportIdleness() {
  if (idle_ || !alive_.empty() || !DescendantGroups().empty()) return;
  for (const auto& [id, process] : processes_) CatchUp(id);
  launcher_.Send({kIdle, starts_});
  idle_ = true;
}

}  // namespace

int RunAgent(int signals) {
  Agent agent(signals);
  if (const absl::Status status = agent.Greet(); !status.ok()) {
    std::cerr << status.message() << '\n';
    return kExitFailure;
  }
  agent.Serve();
  return 0;
}

}  // namespace halay::launcher
