#include "tools/launcher/process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace halay::launcher {
namespace {

// Both ends are closed on exec.
struct Pipe {
  bool Open() {
    std::array<int, 2> ends;
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return false;
    reader = UniqueFd(ends[0]);
    writer = UniqueFd(ends[1]);
    return true;
  }

  UniqueFd reader;
  UniqueFd writer;
};

struct Pipes {
  Pipe out;
  Pipe err;
  Pipe failure;
  Pipe lifeline;
  Pipe report;  // Carries a StartError, or ends at a successful exec.
};

struct StartError {
  bool binding;
  int number;
};

// Room for 8192 processors, the kernel's limit.
using CpuMask = std::array<cpu_set_t, 8>;

std::vector<std::string> Environment(const Command& command) {
  std::vector<std::string> entries;
  for (char** next = environ; *next != nullptr; ++next) {
    const std::string_view entry = *next;
    if (!command.environment.contains(
            std::string(entry.substr(0, entry.find('='))))) {
      entries.emplace_back(entry);
    }
  }
  for (const auto& [name, value] : command.environment) {
    if (value) entries.push_back(absl::StrCat(name, "=", *value));
  }
  for (const auto& [name, value] : command.defaults) {
    if (!command.environment.contains(name) &&
        std::getenv(name.c_str()) == nullptr) {
      entries.push_back(absl::StrCat(name, "=", value));
    }
  }
  return entries;
}

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1, nullptr);
  for (size_t i = 0; i < strings.size(); ++i) {
    pointers[i] = const_cast<char*>(strings[i].c_str());
  }
  return pointers;
}

// Arranges for this process and its group to die with the parent. A reader of
// a pipe can ask for any signal, sent to a whole group, when the pipe closes;
// that reaches children too, which the parent-death signal does not.
bool TieToParent(pid_t parent, int lifeline) {
  return setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
         getppid() == parent && fcntl(lifeline, F_SETOWN, -getpid()) == 0 &&
         fcntl(lifeline, F_SETSIG, SIGKILL) == 0 &&
         fcntl(lifeline, F_SETFL, O_ASYNC) == 0 &&
         fcntl(lifeline, F_SETFD, 0) == 0;
}

bool Redirect(const Command& command, const Pipes& pipes) {
  return dup2(command.stdin_fd >= 0 ? command.stdin_fd
                                    : open("/dev/null", O_RDONLY | O_CLOEXEC),
              STDIN_FILENO) >= 0 &&
         dup2(pipes.out.writer.get(), STDOUT_FILENO) >= 0 &&
         dup2(pipes.err.writer.get(), STDERR_FILENO) >= 0 &&
         (command.inherited_fd < 0 ||
          fcntl(command.inherited_fd, F_SETFD, 0) == 0) &&
         (command.failure_fd < 0 ||
          dup2(pipes.failure.writer.get(), command.failure_fd) >= 0);
}

// Runs between fork and exec, so it must not allocate. Returns only to fail.
StartError Exec(const Command& command, const Pipes& pipes, pid_t parent,
                char* const* arguments, char* const* environment) {
  if (!TieToParent(parent, pipes.lifeline.reader.get()) ||
      !Redirect(command, pipes)) {
    return {false, errno};
  }
  if (!command.cpus.empty()) {
    CpuMask mask = {};
    for (const int cpu : command.cpus)
      CPU_SET_S(cpu, sizeof(mask), mask.data());
    if (sched_setaffinity(0, sizeof(mask), mask.data()) != 0)
      return {true, errno};
  }
  // The group is never a terminal's foreground. Reading one must fail, not
  // suspend the rank in silence.
  signal(SIGTTIN, SIG_IGN);
  signal(SIGTTOU, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // execvpe would search the parent's PATH.
  environ = const_cast<char**>(environment);
  execvp(arguments[0], arguments);
  return {false, errno};
}

}  // namespace

void Process::KillGroup() const {
  if (kill_remotely) {
    kill_remotely();
  } else {
    kill(-pid, SIGKILL);
  }
}

absl::StatusOr<Process> Spawn(const Command& command) {
  const std::string context =
      absl::StrCat("cannot start ", command.arguments.front());
  Pipes pipes;
  for (Pipe* pipe : {&pipes.out, &pipes.err, &pipes.failure, &pipes.lifeline,
                     &pipes.report}) {
    if (!pipe->Open()) return absl::ErrnoToStatus(errno, context);
  }
  const std::vector<std::string> entries = Environment(command);
  const std::vector<char*> environment = Pointers(entries);
  const std::vector<char*> arguments = Pointers(command.arguments);

  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, context);
  if (pid == 0) {
    const StartError error =
        Exec(command, pipes, parent, arguments.data(), environment.data());
    _exit(write(pipes.report.writer.get(), &error, sizeof(error)) > 0 ? 1 : 2);
  }

  pipes.report.writer = UniqueFd();
  StartError error = {};
  if (TEMP_FAILURE_RETRY(
          read(pipes.report.reader.get(), &error, sizeof(error))) > 0) {
    waitpid(pid, nullptr, 0);
    return absl::ErrnoToStatus(
        error.number,
        error.binding
            ? absl::StrCat(context,
                           " on its cores (--no_bind turns binding off)")
            : context);
  }
  for (const Pipe* pipe : {&pipes.out, &pipes.err, &pipes.failure}) {
    fcntl(pipe->reader.get(), F_SETFL, O_NONBLOCK);
  }
  return Process{.pid = pid,
                 .out = std::move(pipes.out.reader),
                 .err = std::move(pipes.err.reader),
                 .failure = std::move(pipes.failure.reader),
                 .lifeline = std::move(pipes.lifeline.writer)};
}

absl::Status Become(const std::vector<std::string>& arguments) {
  const std::string context = "cannot start " + arguments.front();
  const std::vector<char*> pointers = Pointers(arguments);
  execvp(arguments.front().c_str(), pointers.data());
  return absl::ErrnoToStatus(errno, context);
}

void RaiseFileLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  // Some programs close every possible descriptor, one by one.
  constexpr rlim_t kPlenty = 65536;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, kPlenty));
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string OwnProgram() {
  std::error_code error;
  return std::filesystem::read_symlink("/proc/self/exe", error).string();
}

std::string PreferSibling(const std::string& program) {
  if (!program.starts_with("halay-")) return program;
  const std::filesystem::path sibling =
      std::filesystem::path(OwnProgram()).replace_filename(program);
  return sibling.is_absolute() && access(sibling.c_str(), X_OK) == 0
             ? sibling.string()
             : program;
}

}  // namespace halay::launcher
