#ifndef HALAY_WORKER_HEALTH_OVERFLOW_TRACE_H_
#define HALAY_WORKER_HEALTH_OVERFLOW_TRACE_H_

#include <ATen/core/Tensor.h>

#include <string>

#include "absl/functional/function_ref.h"
#include "models/model.h"
#include "models/unit.h"
#include "worker/job.h"

namespace halay::worker {

// A collective, for a job that is about to end because a step's summed gradient
// was not finite. Returns sentences for the error, which say where that began.
//
// The sum has overwritten each rank's own gradient. But the update was skipped,
// so `run_passes` can compute it again, telling an observer that passes all on
// to `trainer`. `own_shares` are this rank's shares of the step's metrics.
std::string TraceOverflow(
    const Job& job, const models::Model& model, models::UnitObserver& trainer,
    const at::Tensor& own_shares,
    absl::FunctionRef<void(models::UnitObserver&)> run_passes);

}  // namespace halay::worker

#endif  // HALAY_WORKER_HEALTH_OVERFLOW_TRACE_H_
