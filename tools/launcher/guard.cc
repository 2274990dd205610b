#include "tools/launcher/guard.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>

#include "runtime/launch_contract.h"
#include "tools/launcher/process_tree.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {
namespace {

// Otherwise a pipe of the job's would take the place of a closed stdout.
void FillStandardDescriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

// Leaves out those that the caller ignores, as nohup does SIGHUP.
sigset_t WatchedSignals() {
  sigset_t watched;
  sigemptyset(&watched);
  for (const int number :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP}) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&watched, number);
  }
  sigaddset(&watched, SIGCONT);
  sigaddset(&watched, SIGCHLD);
  return watched;
}

// Returns the signalfd, or -1.
int BecomeSupervisor(pid_t guard, sigset_t watched) {
  sigaddset(&watched, GuardDiedSignal());
  sigprocmask(SIG_BLOCK, &watched, nullptr);
  // `killall -9 halay` should leave this process to clean up.
  prctl(PR_SET_NAME, "job-supervisor");
  if (setpgid(0, 0) != 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
      prctl(PR_SET_PDEATHSIG, GuardDiedSignal()) != 0) {
    return -1;
  }
  if (getppid() != guard) _exit(kExitFailure);
  return signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK);
}

// A shell ends a loop or a script on Ctrl-C only if its child died of it.
void DieOfInterrupt() {
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  raise(SIGINT);
  sigprocmask(SIG_UNBLOCK, &interrupt, nullptr);
}

int Guard(pid_t supervisor, const sigset_t& watched,
          absl::FunctionRef<void()> tidy) {
  bool interrupted = false;
  int status = 0;
  while (waitpid(supervisor, &status, WNOHANG) == 0) {
    const int number = sigwaitinfo(&watched, nullptr);
    if (number < 0 || number == SIGCHLD) continue;
    kill(supervisor, number);
    interrupted |= number == SIGINT;
    if (number == SIGTSTP) raise(SIGSTOP);
  }
  if (WIFSIGNALED(status)) {
    KillDescendants();
    tidy();
    const Verdict verdict =
        Blame({.name = "the job's supervisor", .status = status});
    std::fprintf(stderr, "halay: %s\n", verdict.message.c_str());
    return verdict.exit_code;
  }
  if (interrupted && WEXITSTATUS(status) == 128 + SIGINT) DieOfInterrupt();
  return WEXITSTATUS(status);
}

}  // namespace

int GuardDiedSignal() { return SIGRTMIN; }

int RunGuarded(absl::FunctionRef<int(int signals)> supervise,
               absl::FunctionRef<void()> tidy) {
  FillStandardDescriptors();
  signal(SIGCHLD, SIG_DFL);  // Ignoring it would discard exit statuses.
  const sigset_t watched = WatchedSignals();
  // With these two blocked, a write to a closed pipe fails, and one to a
  // terminal succeeds from the background.
  sigset_t blocked = watched;
  sigaddset(&blocked, SIGPIPE);
  sigaddset(&blocked, SIGTTOU);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  const pid_t guard = getpid();
  const pid_t supervisor = fork();
  if (supervisor > 0) return Guard(supervisor, watched, tidy);
  if (supervisor == 0) {
    const int signals = BecomeSupervisor(guard, watched);
    if (signals >= 0) _exit(supervise(signals));
  }
  std::perror("halay: cannot start the job's supervisor");
  return kExitFailure;
}

}  // namespace halay::launcher
