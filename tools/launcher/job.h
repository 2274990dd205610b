// Runs one job: a coordinator and its ranks.

#ifndef HALAY_TOOLS_LAUNCHER_JOB_H_
#define HALAY_TOOLS_LAUNCHER_JOB_H_

#include "tools/launcher/failure_report.h"
#include "tools/launcher/run_options.h"

namespace halay::launcher {

// Returns the launcher's exit code once every process of the job is gone. Call
// it in the supervisor, with the descriptor that RunGuarded provides.
int RunJob(const RunOptions& options, const FailureReport& report, int signals);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_JOB_H_
