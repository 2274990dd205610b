// What being elastic does to a job's options.

#ifndef HALAY_WORKER_ELASTIC_GROUP_OPTIONS_H_
#define HALAY_WORKER_ELASTIC_GROUP_OPTIONS_H_

#include "worker/job.h"
#include "worker/options.h"

namespace halay::worker {

// Once, before the job starts: stage 0, unless the user has asked for another.
// Throws models::InputError for what cannot be elastic.
void FitToElasticJob(Options& options);

// For the group that the job has now. The global batch stays that of the full
// job, and no micro-batch is larger than it was there.
TrainingOptions ForGroup(const Job& job, TrainingOptions training);

}  // namespace halay::worker

#endif  // HALAY_WORKER_ELASTIC_GROUP_OPTIONS_H_
