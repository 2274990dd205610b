// Where the coordinator writes the ranks' last operations, if anything fails.

#ifndef HALAY_TOOLS_LAUNCHER_FAILURE_REPORT_H_
#define HALAY_TOOLS_LAUNCHER_FAILURE_REPORT_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace halay::launcher {

class FailureReport {
 public:
  // Without the user's choice it is a temporary file. Creates nothing, so that
  // a job that is killed outright leaves nothing.
  static absl::StatusOr<FailureReport> Name(
      const std::optional<std::string>& chosen);

  const std::string& path() const { return path_; }
  // Whether this job has added to it.
  bool Written() const;
  // Deletes it, unless the user chose it.
  void Discard() const;

 private:
  FailureReport(std::string path, bool temporary);

  std::string path_;
  bool temporary_;
  uintmax_t first_size_;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_FAILURE_REPORT_H_
