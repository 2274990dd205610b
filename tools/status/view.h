// A job's status for people and for programs. All text from the job is made
// printable.

#ifndef HALAY_TOOLS_STATUS_VIEW_H_
#define HALAY_TOOLS_STATUS_VIEW_H_

#include <span>
#include <string>
#include <string_view>

#include "proto/coordinator.pb.h"
#include "tools/status/local_jobs.h"

namespace halay::status {

std::string AsTable(const proto::JobStatus& job, std::string_view address);
// One line.
std::string AsJson(const proto::JobStatus& job, std::string_view address);

std::string ListJobs(std::span<const LocalJob> jobs);

}  // namespace halay::status

#endif  // HALAY_TOOLS_STATUS_VIEW_H_
