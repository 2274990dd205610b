// Runs one job: a coordinator and its ranks.

#ifndef HALAY_TOOLS_LAUNCHER_JOB_H_
#define HALAY_TOOLS_LAUNCHER_JOB_H_

#include "absl/functional/function_ref.h"
#include "tools/launcher/run_options.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {

// Is told how the job has ended, in a child of the calling process.
using VerdictListener = absl::FunctionRef<void(const Verdict&)>;

// Returns the launcher's exit code once every process of the job is gone. No
// thread may have been started yet.
int RunJob(const RunOptions& options, VerdictListener listener);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_JOB_H_
