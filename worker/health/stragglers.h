// Ranks that are steadily slower than the others.

#ifndef HALAY_WORKER_HEALTH_STRAGGLERS_H_
#define HALAY_WORKER_HEALTH_STRAGGLERS_H_

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace halay::worker {

struct RankReport;

// A rank's forward and backward passes in some consecutive steps.
struct Lap {
  double seconds = 0;
  int64_t tokens = 0;
};

// Equal parts of a run. All ranks cut it alike.
using Pace = std::array<Lap, 10>;

struct Straggler {
  int rank = 0;
  std::string host;
  double slowness = 1;  // How many times as long it takes as the others.
};

std::vector<Straggler> FindStragglers(std::span<const RankReport> ranks);

// For people. Empty if there are none.
std::string Describe(const std::vector<Straggler>& stragglers);

}  // namespace halay::worker

#endif  // HALAY_WORKER_HEALTH_STRAGGLERS_H_
