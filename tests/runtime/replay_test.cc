// Hard and random schedules, each under many seeds.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "runtime/collective.h"
#include "tests/runtime/schedule.h"
#include "tests/runtime/simulation.h"

namespace halay::simulation {
namespace {

void ForSeeds(int seeds, const std::function<void(Schedule&)>& test) {
  for (int seed = 0; seed < seeds && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Schedule schedule(seed);
    test(schedule);
  }
}

// Runs a schedule in which all ranks submit everything.
int64_t Negotiations(Schedule& schedule) {
  const std::vector<Outcome> outcomes = schedule.Run();
  for (const Outcome& outcome : outcomes) {
    EXPECT_EQ(outcome.negotiations, outcomes[0].negotiations);
  }
  return outcomes[0].negotiations;
}

// Up to three rounds, of which some ranks miss the last ones.
void RandomEpoch(Schedule& schedule) {
  const bool uneven = schedule.Below(2) == 0;
  for (int rounds = 1 + schedule.Below(3); rounds > 0; --rounds) {
    for (int rank = 0; uneven && rank < schedule.size(); ++rank) {
      if (schedule.Below(4) == 0) schedule.Join(rank, schedule.Below(2) == 0);
    }
    schedule.Round(schedule.RandomTensors());
  }
  if (uneven) schedule.JoinAll();
}

TEST(ReplayTest, NegotiatesOnceAndFuses) {
  size_t largest_bucket = 0;
  ForSeeds(30, [&](Schedule& schedule) {
    for (int step = 0; step < 10; ++step) {
      schedule.Round(
          {{"a"}, {"b"}, {"c"}, {"large", 500}, {""}, {""}, {"", 9}});
    }
    const Outcome outcome = schedule.Run().back();
    EXPECT_EQ(outcome.negotiations, 6);
    for (const Replay::Launch& launch : outcome.launches) {
      largest_bucket = std::max(largest_bucket, launch.operations.size());
    }
  });
  EXPECT_EQ(largest_bucket, 6);
}

TEST(ReplayTest, RunsPartOfACachedBucket) {
  ForSeeds(30, [](Schedule& schedule) {
    schedule.Round({{"a"}, {"b"}});
    schedule.Round({{"a"}});
    schedule.Round({{"b"}});
    EXPECT_EQ(Negotiations(schedule), 2);
  });
}

TEST(ReplayTest, SkippedAndOccasionalTensorsCostNothingMore) {
  ForSeeds(12, [](Schedule& schedule) {
    for (int step = 1; step <= 31; ++step) {
      std::vector<Tensor> tensors = {{"a"}, {""}};
      if (step != 4) tensors.push_back({"skipped"});
      if (step % 10 == 0) tensors.insert(tensors.begin(), {{"rare"}, {"", 3}});
      schedule.Round(tensors);
    }
    EXPECT_EQ(Negotiations(schedule), 5);
  });
}

TEST(ReplayTest, ANewSignatureForACachedNameIsRenegotiated) {
  ForSeeds(30, [](Schedule& schedule) {
    for (const int64_t bytes : {8, 8, 16, 16, 16}) {
      schedule.Round({{"a", bytes}, {"b"}});
    }
    EXPECT_EQ(Negotiations(schedule), 3);
  });
}

TEST(ReplayTest, OneRankDepartingFromThePlanIsAMismatch) {
  ForSeeds(30, [](Schedule& schedule) {
    schedule.Round({{"a"}, {""}, {"", 16}});
    // An uncached signature, and a cached one, against a cached one.
    schedule.Round({{"a", 8, Tensor::kShape},
                    {"", 8, Tensor::kType},
                    {"", 8, Tensor::kShape},
                    {""}});
    schedule.Round({{"a"}, {""}, {"", 16}});
    EXPECT_EQ(Negotiations(schedule), 7);
  });
}

TEST(ReplayTest, AMismatchNamesBothSidesAndLeavesTheJobUsable) {
  const std::vector<std::string> others = {"(root 0) of uint8[1, 16]",
                                           "(root 0) of int8[1, 8]",
                                           "(root 1) of uint8[1, 8]"};
  Schedule schedule(/*seed=*/0);
  for (const auto oddity : {Tensor::kShape, Tensor::kType, Tensor::kRoot}) {
    schedule.Round({{"x", 8, oddity, CollectiveKind::kBroadcast}});
    schedule.Round({{"x", 8, Tensor::kNone, CollectiveKind::kBroadcast}});
  }
  const Outcome outcome = schedule.Run()[1];
  EXPECT_EQ(outcome.launches.size(), 3);
  for (size_t i = 0; i < others.size(); ++i) {
    EXPECT_EQ(
        outcome.results.at(2 * i).status(),
        absl::InvalidArgumentError(
            "ranks disagree on \"x\": rank 0 submitted broadcast (root 0) "
            "of uint8[1, 8], but rank 1 submitted broadcast " +
            others[i]));
  }
}

TEST(ReplayTest, VaryingRowsAndRepeatedJoinsCostTheCoordinatorNothing) {
  ForSeeds(60, [](Schedule& schedule) {
    const auto epoch = [](Schedule& own) {
      own.Round({{"a"},
                 {""},
                 {.name = "group", .group = 3},
                 {.name = "rows", .kind = CollectiveKind::kUnevenAllGather},
                 {.kind = CollectiveKind::kAllToAll}});
      own.Join(own.Below(own.size()));
      own.Round({{"a"}, {""}, {.name = "group", .group = 3}});
      own.JoinAll();
    };
    epoch(schedule);
    Schedule longer = schedule;
    for (int i = 0; i < 4; ++i) epoch(longer);
    const std::vector<Outcome> once = schedule.Run();
    const std::vector<Outcome> often = longer.Run();
    for (int rank = 0; rank < schedule.size(); ++rank) {
      EXPECT_EQ(often[rank].negotiations, 5);
      EXPECT_EQ(often[rank].messages_to_coordinator,
                once[rank].messages_to_coordinator);
    }
  });
}

TEST(ReplayTest, AJoinGivesTheLastRank) {
  ForSeeds(30, [](Schedule& schedule) {
    const int last = schedule.Below(schedule.size());
    for (int rank = 0; rank < schedule.size(); ++rank) {
      if (rank != last) schedule.Join(rank);
    }
    schedule.Round({{"alone"}});
    schedule.Join(last);
    EXPECT_EQ(schedule.Run()[0].results.at(0).value(), last);
  });
}

TEST(ReplayTest, OverlappingSetsRunInOneOrder) {
  ForSeeds(200, [](Schedule& schedule) {
    const int last = schedule.size() - 1;
    const int one = schedule.AddSet({last - 1, last});
    const int other =
        last > 1 ? schedule.AddSet({last - 2, last - 1, last}) : 0;
    for (int step = 0; step < 4; ++step) {
      schedule.Round({{.name = "x", .process_set = one},
                      {.name = one == other ? "y" : "x", .process_set = other},
                      {.process_set = one},
                      {.process_set = other}});
    }
    schedule.Run();
  });
}

TEST(ReplayTest, ASubsetGoesOnAfterTheOthersHaveLeft) {
  ForSeeds(120, [](Schedule& schedule) {
    const int last = schedule.size() - 1;
    const int set = schedule.AddSet(last > 1 ? std::vector{last - 1, last}
                                             : std::vector{last});
    for (int rank = 0; rank < std::max(last - 1, 1); ++rank)
      schedule.Leave(rank);
    for (int step = 0; step < 5; ++step) {
      schedule.Round({{.name = "x", .process_set = set}, {.process_set = set}});
    }
    EXPECT_GE(schedule.Run()[last].launches.size(), 5);
  });
}

TEST(ReplayTest, ARankOutsideASubsetHearsNothingOfItsReplay) {
  Schedule schedule(/*seed=*/1);
  const int set = schedule.AddSet({0, 1});
  for (int step = 0; step < 50; ++step) {
    schedule.Round({{.name = "x", .process_set = set}});
  }
  schedule.Round({{"at last"}});
  EXPECT_LT(schedule.Run()[2].messages_from_peers, 10);
}

TEST(ReplayTest, RandomSchedulesNegotiateTheSameUnderAnyTiming) {
  ForSeeds(150, [](Schedule& schedule) {
    for (int i = 0; i < 6; ++i) schedule.Round(schedule.RandomTensors());
    Schedule retimed = schedule;
    retimed.scenario.seed += 1000;
    EXPECT_EQ(Negotiations(schedule), Negotiations(retimed));
  });
}

TEST(ReplayTest, RandomSetsJoinsGroupsAndKinds) {
  ForSeeds(1500, [](Schedule& schedule) {
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (int sets = schedule.Below(3); sets > 0; --sets)
        schedule.AddRandomSet();
      RandomEpoch(schedule);
      if (schedule.Below(3) == 0) schedule.RemoveRandomSet();
    }
    schedule.Round(schedule.RandomTensors());
    schedule.Run();
  });
}

TEST(ReplayTest, ASmallPlanStaysSmall) {
  ForSeeds(300, [](Schedule& schedule) {
    schedule.scenario.plan_capacity = schedule.scenario.seed % 5;
    schedule.AddRandomSet();
    for (int epoch = 0; epoch < 3; ++epoch) RandomEpoch(schedule);
    EXPECT_LE(schedule.Run()[0].largest_plan, schedule.scenario.plan_capacity);
  });
}

TEST(ReplayTest, AFullPlanKeepsWhatIsInUse) {
  ForSeeds(12, [](Schedule& schedule) {
    schedule.scenario.plan_capacity = 3;
    for (int step = 0; step < 10; ++step) {
      schedule.Round({{"steady"}});
      schedule.Round({{absl::StrCat("once ", step)}});
    }
    EXPECT_EQ(Negotiations(schedule), 11);
  });
}

TEST(ReplayTest, RanksAgreeOnWhatFailsWhenTheCoordinatorDies) {
  int unavailable = 0;
  ForSeeds(300, [&](Schedule& schedule) {
    schedule.scenario.coordinator_lifetime = 1 + (schedule.scenario.seed % 37);
    schedule.AddRandomSet();
    for (int epoch = 0; epoch < 3; ++epoch) RandomEpoch(schedule);
    const Outcome outcome = schedule.Run()[0];
    for (const auto& [label, result] : outcome.results) {
      if (absl::IsUnavailable(result.status())) ++unavailable;
    }
  });
  EXPECT_GT(unavailable, 0);
}

TEST(ReplayTest, NothingFailsWhenTheCoordinatorIsReplaced) {
  int returns = 0;
  ForSeeds(400, [&](Schedule& schedule) {
    schedule.scenario.restart_chance = 0.3 / (1 + schedule.Below(10));
    schedule.scenario.restarts = 6;
    for (int epoch = 0; epoch < 3; ++epoch) {
      schedule.AddRandomSet();
      RandomEpoch(schedule);
    }
    returns += schedule.Run()[0].returns;
  });
  EXPECT_GT(returns, 400);
}

TEST(ReplayTest, ARankThatLeavesEarlyStrandsOnlyLaterWorkInItsSets) {
  ForSeeds(300, [](Schedule& schedule) {
    schedule.AddRandomSet();
    schedule.AddRandomSet();
    RandomEpoch(schedule);
    schedule.Leave(schedule.Below(schedule.size()));
    for (int i = 0; i < 2; ++i) schedule.Round(schedule.RandomTensors());
    schedule.Run();
  });
}

}  // namespace
}  // namespace halay::simulation
