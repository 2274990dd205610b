// The files of --output-filename: FOLDER/rank.N/stdout and stderr.

#ifndef HALAY_TOOLS_LAUNCHER_RANK_LOGS_H_
#define HALAY_TOOLS_LAUNCHER_RANK_LOGS_H_

#include <string>

#include "absl/status/statusor.h"
#include "tools/launcher/unique_fd.h"

namespace halay::launcher {

struct RankLogs {
  UniqueFd out;
  UniqueFd err;
};

// N is padded so that the `size` folders sort in order. A slot's first process
// replaces the files, and later ones add to them.
absl::StatusOr<RankLogs> OpenRankLogs(const std::string& folder, int slot,
                                      int size, int incarnation);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_RANK_LOGS_H_
