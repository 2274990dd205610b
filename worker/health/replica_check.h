#ifndef HALAY_WORKER_HEALTH_REPLICA_CHECK_H_
#define HALAY_WORKER_HEALTH_REPLICA_CHECK_H_

#include <cstdint>

#include "models/model.h"
#include "worker/job.h"

namespace halay::worker {

// Finds ranks whose weights have drifted from the others', by a checksum of
// each tensor.
class ReplicaCheck {
 public:
  // The arguments must outlive it.
  ReplicaCheck(const Job& job, const models::Model& model)
      : job_(job), model_(model) {}

  // A collective, while all values are whole and up to date. Throws
  // std::runtime_error on every rank if any differ.
  void Run(int64_t step);

 private:
  const Job& job_;
  const models::Model& model_;
  int64_t agreed_step_ = 0;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_HEALTH_REPLICA_CHECK_H_
