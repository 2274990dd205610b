// Finds this user's jobs by the environments of their processes, so that a job
// needs to leave no file, and its token lies nowhere but in memory.

#ifndef HALAY_TOOLS_STATUS_LOCAL_JOBS_H_
#define HALAY_TOOLS_STATUS_LOCAL_JOBS_H_

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"

namespace halay::status {

struct LocalJob {
  // The best to pick it by.
  pid_t pid() const { return launcher != 0 ? launcher : *members.begin(); }

  coordinator::Address address;
  // The processes that were told the address.
  std::set<pid_t> members;
  // All that started them, however far up.
  std::set<pid_t> ancestors;
  // The `halay run` among those, or 0.
  pid_t launcher = 0;
  std::string program;
};

std::vector<LocalJob> FindLocalJobs();

// The job of which `pid` is a member, or else those that it started.
std::vector<LocalJob> JobsOf(pid_t pid, std::vector<LocalJob> jobs);

bool IsRunning(const LocalJob& job);

// For `job.address` only. Changes this process's environment, so it must come
// before any thread.
absl::StatusOr<coordinator::Credentials> CredentialsOf(const LocalJob& job);

}  // namespace halay::status

#endif  // HALAY_TOOLS_STATUS_LOCAL_JOBS_H_
