#include "worker/health/stragglers.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "worker/rank_report.h"

namespace halay::worker {
namespace {

// A straggler takes so many times as long, in all laps but one,
constexpr double kLeastSlowness = 1.3;
// and loses so much time in all that noise is no explanation.
constexpr double kLeastSecondsLost = 3;

double Median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

// What `rank` would have taken at the pace of the others. A share with more
// tokens may take longer. One with fewer need not be quicker, since a pass has
// a fixed cost.
double ExpectedSeconds(std::span<const RankReport> ranks, size_t rank,
                       size_t lap) {
  const auto tokens = static_cast<double>(ranks[rank].usage.pace[lap].tokens);
  std::vector<double> seconds;
  for (const RankReport& other : ranks) {
    const Lap& theirs = other.usage.pace[lap];
    if (&other == &ranks[rank] || theirs.tokens == 0) continue;
    seconds.push_back(
        theirs.seconds *
        std::max(1.0, tokens / static_cast<double>(theirs.tokens)));
  }
  return seconds.empty() ? 0 : Median(std::move(seconds));
}

}  // namespace

std::vector<Straggler> FindStragglers(std::span<const RankReport> ranks) {
  std::vector<Straggler> stragglers;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const Pace& pace = ranks[rank].usage.pace;
    size_t slow_laps = 0;
    double taken = 0;
    double expected = 0;
    for (size_t lap = 0; lap < pace.size(); ++lap) {
      const double seconds = ExpectedSeconds(ranks, rank, lap);
      if (seconds == 0) continue;
      if (pace[lap].seconds >= kLeastSlowness * seconds) ++slow_laps;
      taken += pace[lap].seconds;
      expected += seconds;
    }
    if (slow_laps + 1 >= pace.size() && taken - expected >= kLeastSecondsLost) {
      stragglers.push_back(
          {static_cast<int>(rank), ranks[rank].host, taken / expected});
    }
  }
  return stragglers;
}

std::string Describe(const std::vector<Straggler>& stragglers) {
  return absl::StrJoin(
      stragglers, "; ", [](std::string* out, const Straggler& each) {
        absl::StrAppendFormat(
            out, "rank %d on %s takes %.1f times as long as the others",
            each.rank, each.host, each.slowness);
      });
}

}  // namespace halay::worker
