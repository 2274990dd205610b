#include "worker/health/stragglers.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "worker/rank_report.h"

namespace halay::worker {
namespace {

// Ranks whose laps are all alike.
std::vector<RankReport> Steady(const std::vector<Lap>& laps) {
  std::vector<RankReport> ranks;
  for (const Lap& lap : laps) {
    ranks.push_back({.host = "h"});
    ranks.back().usage.pace.fill(lap);
  }
  return ranks;
}

std::string Found(const std::vector<RankReport>& ranks) {
  return Describe(FindStragglers(ranks));
}

TEST(StragglersTest, AreSlowerThanTheOthersForTheSameWork) {
  EXPECT_EQ(Found(Steady({{1, 100}, {2, 100}, {1, 100}})),
            "rank 1 on h takes 2.0 times as long as the others");
  EXPECT_EQ(Found(Steady({{10, 100}, {12, 100}})), "");
  EXPECT_EQ(Found(Steady({{10, 100}})), "");
}

TEST(StragglersTest, AnUnequalShareIsNoSlowness) {
  EXPECT_EQ(Found(Steady({{20, 200}, {10, 100}})), "");
  EXPECT_EQ(Found(Steady({{10, 200}, {10, 100}})), "");
  EXPECT_EQ(Found(Steady({{10, 200}, {1, 0}})), "");
}

TEST(StragglersTest, NorIsAStallOrAShortRun) {
  std::vector<RankReport> ranks = Steady({{1, 100}, {1, 100}});
  ranks[0].usage.pace[3].seconds = 500;
  EXPECT_EQ(Found(ranks), "");
  EXPECT_EQ(Found(Steady({{0.1, 100}, {0.3, 100}})), "");
}

TEST(StragglersTest, OneFastRankMakesNone) {
  EXPECT_EQ(Found(Steady({{2, 100}, {2, 100}, {1, 100}})), "");
}

}  // namespace
}  // namespace halay::worker
