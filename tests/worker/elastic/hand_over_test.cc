#include "worker/elastic/hand_over.h"

#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>

#include "runtime/torch/collectives.h"
#include "runtime/torch/error.h"
#include "tests/runtime/thread_job.h"

namespace halay::worker {
namespace {

// The second takes several blocks.
constexpr std::array<int64_t, 2> kSizes = {5, 600'000};
constexpr int64_t kBlock = 1 << 19;

Replica ReplicaAt(int64_t step) {
  Replica replica = {.counters = {.updates = step}};
  for (const int64_t size : kSizes) {
    const at::Tensor rows =
        at::arange(3 * size, at::kFloat).add_(step).view({3, size});
    replica.values.push_back(rows[0]);
    replica.moments.push_back(rows.narrow(0, 1, 2));
  }
  return replica;
}

void Reach(int64_t step, Carryover& kept) {
  if (step == 0) return;
  kept.replica = ReplicaAt(step);
  kept.progress = {.run = {.name = "run", .settings = {{"seed", "1"}}},
                   .last = {.step = step,
                            .train = {{"loss", 0.5}},
                            .examples = {{7, step}, {}}},
                   .data = {.positions = {"a", ""}, .steps_since = step}};
}

void ExpectAt(int64_t step, const Carryover& kept) {
  const Progress& progress = kept.progress;
  EXPECT_EQ(progress.last.step, step);
  EXPECT_EQ(progress.run.settings.at(0).value, "1");
  EXPECT_EQ(progress.last.examples.at(0).at(1), step);
  EXPECT_EQ(progress.data.positions.at(0), "a");
  ASSERT_TRUE(kept.replica.has_value());
  const Replica replica = kept.replica.value_or(Replica());
  const Replica expected = ReplicaAt(step);
  EXPECT_EQ(replica.counters.updates, step);
  for (size_t i = 0; i < kSizes.size(); ++i) {
    EXPECT_TRUE(replica.values[i].equal(expected.values[i]));
    EXPECT_TRUE(replica.moments[i].equal(expected.moments[i]));
  }
}

Options OnCpu() { return {.device = DeviceChoice::kCpu}; }

TEST(HandOverTest, TheMostAdvancedStepWins) {
  constexpr std::array kSteps = {4, 5, 5, 0};
  ThreadJob(kSteps.size()).ForRanks([&](const SessionOptions& place) {
    Job job(OnCpu(), place);
    Carryover kept;
    Reach(kSteps.at(job.rank()), kept);
    HandOver(job, Meet(job, kept), kept);
    ExpectAt(5, kept);
    job.Finish();
  });
}

TEST(HandOverTest, AHolderThatDiesHalfwayLeavesTheOthersWhatTheyHad) {
  constexpr std::array kSteps = {4, 5, 0};
  ThreadJob(kSteps.size()).ForRanks([&](const SessionOptions& place) {
    Job job(OnCpu(), place);
    Carryover kept;
    Reach(kSteps.at(job.rank()), kept);
    const Meeting meeting = Meet(job, kept);
    if (job.rank() == meeting.holder) {
      const at::Tensor block = at::arange(kBlock, at::kFloat).neg_();
      Collective first = CollectiveOn(CollectiveKind::kBroadcast,
                                      "state for a new group", block);
      first.root = meeting.holder;
      for (int i = 0; i < 3; ++i) EXPECT_THAT(job.session().Run(first), IsOk());
      return;
    }
    EXPECT_THROW(HandOver(job, meeting, kept), CollectiveError);
    if (job.rank() == 0) ExpectAt(4, kept);
    EXPECT_EQ(kept.replica.has_value(), job.rank() == 0);
  });
}

TEST(HandOverTest, TheFirstGroupHasNothingToShare) {
  ThreadJob(2).ForRanks([&](const SessionOptions& place) {
    Job job(OnCpu(), place);
    Carryover kept;
    const Meeting meeting = Meet(job, kept);
    EXPECT_FALSE(meeting.interrupted);
    EXPECT_FALSE(meeting.progress.has_value());
    job.Finish();
  });
}

}  // namespace
}  // namespace halay::worker
