// What the ranks tell each other when they look for a fault among themselves.

#ifndef HALAY_WORKER_HEALTH_FINDINGS_H_
#define HALAY_WORKER_HEALTH_FINDINGS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "worker/job.h"

namespace halay::worker {

// All calls are one operation to the runtime, so only the first needs the
// coordinator. Throws CollectiveError.
inline std::vector<std::string> GatherFindings(const Job& job,
                                               std::string_view own) {
  return job.AllGatherBytes("findings", own);
}

// The first few, and how many more there are.
inline std::string ListBriefly(std::vector<std::string> items,
                               std::string_view separator) {
  constexpr size_t kMost = 4;
  if (items.size() > kMost + 1) {
    items[kMost] = absl::StrCat("and ", items.size() - kMost, " more");
    items.resize(kMost + 1);
  }
  return absl::StrJoin(items, separator);
}

}  // namespace halay::worker

#endif  // HALAY_WORKER_HEALTH_FINDINGS_H_
