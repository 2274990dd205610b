#ifndef HALAY_WORKER_RANK_REPORT_H_
#define HALAY_WORKER_RANK_REPORT_H_

#include <string>
#include <vector>

#include "worker/budget/memory_rows.h"
#include "worker/health/stragglers.h"
#include "worker/report/time_ledger.h"

namespace halay {
class UnitOptimizer;
}  // namespace halay

namespace halay::models {
class Model;
}  // namespace halay::models

namespace halay::worker {

class Job;

// What a rank has measured of itself.
struct RankUsage {
  PhaseSeconds seconds = {};
  MemoryRows memory;
  Pace pace = {};
};

struct RankReport {
  RankUsage usage;
  std::string weights_sha256;  // Of all parameters' bytes, in their order.
  std::string host;
};

// A collective. Returns every rank's report, in rank order. Throws if the
// ranks' weights differ.
std::vector<RankReport> GatherRankReports(const Job& job,
                                          const models::Model& model,
                                          UnitOptimizer& optimizer,
                                          const RankUsage& usage);

}  // namespace halay::worker

#endif  // HALAY_WORKER_RANK_REPORT_H_
