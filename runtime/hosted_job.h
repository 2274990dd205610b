// The coordinator of a job that no launcher of Halay's serves.

#ifndef HALAY_RUNTIME_HOSTED_JOB_H_
#define HALAY_RUNTIME_HOSTED_JOB_H_

#include "absl/status/statusor.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"
#include "runtime/session.h"

namespace halay {

struct Meeting {
  coordinator::Address address;
  coordinator::Credentials credentials;
};

// Rank 0 starts the coordinator unless its process has, and the others wait
// until it has. REQUIRES: options.hosted_job is not empty.
absl::StatusOr<Meeting> MeetHostedJob(const SessionOptions& options);

}  // namespace halay

#endif  // HALAY_RUNTIME_HOSTED_JOB_H_
