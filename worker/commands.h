// The tasks of halay-worker. All ranks call the same one, which finishes the
// job.

#ifndef HALAY_WORKER_COMMANDS_H_
#define HALAY_WORKER_COMMANDS_H_

#include "worker/job.h"
#include "worker/options.h"

namespace halay::worker {

void Classify(Job& job, const Options& options);
void Predict(Job& job, const Options& options);
void Pretrain(Job& job, const Options& options);
void Squad(Job& job, const Options& options);

// These need no job, and run in one process.
void Prepare(const Options& options);
void Export(const Options& options);

}  // namespace halay::worker

#endif  // HALAY_WORKER_COMMANDS_H_
