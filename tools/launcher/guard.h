// Splits the launcher in two, so that a job dies with either half.
//
// The guard is the process that the user started. It passes signals to its
// child, the supervisor, which runs the job from a process group of its own.
// Whichever is killed, the other kills the job.

#ifndef HALAY_TOOLS_LAUNCHER_GUARD_H_
#define HALAY_TOOLS_LAUNCHER_GUARD_H_

#include "absl/functional/function_ref.h"

namespace halay::launcher {

// The supervisor receives this when the guard has died.
int GuardDiedSignal();

// Calls `supervise` in the supervisor, and returns its exit code in the guard.
// Its argument is a non-blocking signalfd for SIGCHLD, GuardDiedSignal() and
// the signals to forward. No thread may have been started yet. If the
// supervisor is killed, the guard calls `tidy` once the job is gone.
int RunGuarded(absl::FunctionRef<int(int signals)> supervise,
               absl::FunctionRef<void()> tidy);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_GUARD_H_
