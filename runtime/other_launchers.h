// A rank's place in a job that torchrun, Ray, horovodrun, Open MPI, MPICH,
// Kubeflow or Slurm has started.

#ifndef HALAY_RUNTIME_OTHER_LAUNCHERS_H_
#define HALAY_RUNTIME_OTHER_LAUNCHERS_H_

#include "absl/status/status.h"
#include "runtime/session.h"

namespace halay {

// Sets the ranks and sizes and `hosted_job`, and `coordinator` if that is empty
// and the launcher names rank 0's host. Changes nothing under no launcher.
absl::Status ReadOtherLauncher(SessionOptions& options);

}  // namespace halay

#endif  // HALAY_RUNTIME_OTHER_LAUNCHERS_H_
