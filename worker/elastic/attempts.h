// Running a command in one group of ranks after another, until it is done.

#ifndef HALAY_WORKER_ELASTIC_ATTEMPTS_H_
#define HALAY_WORKER_ELASTIC_ATTEMPTS_H_

#include <exception>

#include "absl/functional/function_ref.h"
#include "worker/elastic/carryover.h"
#include "worker/interruption.h"
#include "worker/job.h"

namespace halay::worker {

// All ranks throw this at the same step, with nothing in flight.
class RegroupingWanted : public std::exception {};

// Runs `attempt`, and finishes the job. In an elastic job, one that loses a
// rank or throws RegroupingWanted is followed by another in the next group.
// Nothing that uses the session may outlive an attempt.
void RunToTheEnd(Job& job, absl::FunctionRef<void(Carryover&)> attempt);

// A collective that takes until any rank sees a regrouping wanted, or else
// returns false when one is interrupted.
bool AwaitRegrouping(const Job& job, Interruption interruption);

}  // namespace halay::worker

#endif  // HALAY_WORKER_ELASTIC_ATTEMPTS_H_
