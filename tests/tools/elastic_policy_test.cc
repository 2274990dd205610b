#include "tools/launcher/elastic_policy.h"

#include <sys/wait.h>

#include <array>
#include <csignal>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace halay::launcher {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr absl::Duration kTimeout = absl::Seconds(600);
constexpr int kGoesOn = -1;

// A job that began with three ranks. Each event returns the actions that
// follow.
class Job {
 public:
  explicit Job(int min_ranks = 1, int max_restarts = 10)
      : policy_({min_ranks, /*max_ranks=*/5, max_restarts, kTimeout}, 3) {}

  std::string Exit(int slot, int code) {
    return End(slot, W_EXITCODE(code, 0));
  }
  std::string Kill(int slot) { return End(slot, SIGKILL); }
  std::string End(int slot, int status, const std::string& fate = "") {
    policy_.Ended(
        slot,
        {.name = absl::StrCat("rank ", slot), .status = status, .fate = fate},
        now_);
    return Wait();
  }
  std::string Group(int size) {
    policy_.Grouped(size);
    return Wait();
  }
  std::string Slots(int available) {
    std::set<int> wanted = {0};
    for (int slot = 0; slot < available; ++slot) wanted.insert(slot);
    policy_.SetSlots(wanted);
    return Wait();
  }
  std::string Wait(absl::Duration time = absl::Milliseconds(1)) {
    constexpr std::array kNames = {"start", "retire", "clear"};
    now_ += time;
    std::string text;
    for (const ElasticPolicy::Action& action : policy_.Decide(now_)) {
      absl::StrAppend(&text, text.empty() ? "" : ", ",
                      kNames[static_cast<int>(action.kind)], " ", action.slot,
                      ".", action.incarnation);
    }
    return text;
  }

  ElasticPolicy& policy() { return policy_; }
  Verdict verdict() const {
    return policy_.verdict().value_or(Verdict{kGoesOn});
  }

 private:
  ElasticPolicy policy_;
  absl::Time now_;
};

TEST(ElasticPolicyTest, ReplacesOnceTheSurvivorsHaveRegrouped) {
  Job job;
  job.Group(3);
  EXPECT_EQ(job.Kill(1), "clear 1.0");
  EXPECT_EQ(job.Group(2), "start 1.1");
  job.Group(3);
  EXPECT_EQ(job.Exit(1, 1), "clear 1.1");
  EXPECT_EQ(job.Group(2), "start 1.2");
  EXPECT_TRUE(job.policy().lost_ranks());
}

TEST(ElasticPolicyTest, TheNoticeMayComeFirstOrNever) {
  Job job;
  job.Group(3);
  job.Group(2);
  EXPECT_EQ(job.Exit(2, 1), "clear 2.0, start 2.1");
  EXPECT_EQ(job.Kill(0), "clear 0.0");
  EXPECT_EQ(job.Wait(ElasticPolicy::kRegroupWait), "start 0.1");
}

TEST(ElasticPolicyTest, BeforeAnyGroupOnlyAKilledRankIsReplacedAtOnce) {
  Job job;
  EXPECT_EQ(job.Kill(0), "clear 0.0, start 0.1");
  EXPECT_EQ(job.Exit(1, 128 + SIGKILL), "clear 1.0, start 1.1");
  EXPECT_EQ(job.End(1, 0, "was evicted"), "clear 1.1, start 1.2");
  EXPECT_EQ(job.Exit(2, 1), "clear 2.0");
}

TEST(ElasticPolicyTest, StartsAfreshWhenAKillLeavesNobody) {
  Job job;
  job.Group(3);
  job.Kill(0);
  job.Exit(1, 75);
  EXPECT_EQ(job.Kill(2), "clear 2.0, start 0.1, start 1.1, start 2.1");
}

TEST(ElasticPolicyTest, BlamesTheFirstCauseWhenAllFailByThemselves) {
  Job job;
  job.Group(3);
  job.Exit(0, 75);
  job.Exit(2, 4);
  EXPECT_EQ(job.Exit(1, 5), "");
  EXPECT_EQ(job.verdict().exit_code, 4);
}

TEST(ElasticPolicyTest, BadInputEndsTheJobAtOnce) {
  Job job;
  EXPECT_EQ(job.Exit(1, 2), "");
  EXPECT_EQ(job.verdict().exit_code, 2);
  EXPECT_FALSE(job.policy().lost_ranks());
}

TEST(ElasticPolicyTest, RanksThatTrainMaySaveAfterAnothersBadInput) {
  Job job;
  job.Group(3);
  job.Exit(1, 2);
  EXPECT_TRUE(job.verdict().ranks_can_save);
}

TEST(ElasticPolicyTest, PastTheLimitItGoesOnDownToTheMinimum) {
  Job job(/*min_ranks=*/2, /*max_restarts=*/1);
  job.Group(3);
  job.Kill(0);
  job.Kill(1);
  EXPECT_EQ(job.Group(1), "start 0.1");
  job.Group(2);
  EXPECT_EQ(job.Wait(2 * kTimeout), "");
  EXPECT_EQ(job.verdict().exit_code, kGoesOn);
  job.Exit(2, 9);
  EXPECT_EQ(job.verdict().exit_code, 9);
  EXPECT_THAT(job.verdict().message,
              AllOf(HasSubstr("--max_restarts 1"), HasSubstr("rank 2")));
  EXPECT_TRUE(job.verdict().ranks_can_save);
}

TEST(ElasticPolicyTest, AfterASuccessItOnlyWaits) {
  Job job;
  job.Exit(0, 0);
  EXPECT_EQ(job.Slots(5), "");
  EXPECT_EQ(job.Kill(1), "clear 1.0");
  EXPECT_EQ(job.verdict().exit_code, kGoesOn);
  job.Exit(2, 75);
  EXPECT_EQ(job.verdict().exit_code, 0);
}

TEST(ElasticPolicyTest, ARanksOwnFailureSpoilsASuccess) {
  Job job;
  job.Exit(0, 0);
  job.Exit(1, 1);
  EXPECT_EQ(job.verdict().exit_code, 1);
}

TEST(ElasticPolicyTest, FollowsTheSlotsWithoutUsingRestarts) {
  Job job(/*min_ranks=*/1, /*max_restarts=*/0);
  EXPECT_EQ(job.Slots(5), "start 3.0, start 4.0");
  EXPECT_EQ(job.Slots(3), "retire 4.0, retire 3.0");
  EXPECT_EQ(job.Exit(4, 0), "");
  EXPECT_EQ(job.Slots(5), "start 4.1");
  EXPECT_EQ(job.Exit(3, 0), "start 3.1");
}

TEST(ElasticPolicyTest, KeepsARankThatHoldsTheState) {
  Job job;
  job.Kill(0);
  EXPECT_EQ(job.Slots(0), "retire 2.0");
  job.Exit(2, 0);
  EXPECT_EQ(job.Group(1), "");
  EXPECT_EQ(job.Group(2), "retire 1.0");
}

TEST(ElasticPolicyTest, ALostSlotThatIsNoLongerListedStaysEmpty) {
  Job job;
  job.Group(3);
  job.Kill(2);
  job.Slots(2);
  EXPECT_EQ(job.Group(2), "");
}

TEST(ElasticPolicyTest, EachWaitBelowTheMinimumIsBounded) {
  Job job(/*min_ranks=*/3);
  job.Slots(2);
  job.Exit(2, 0);
  job.Wait(kTimeout * 0.9);
  job.Slots(3);
  job.Group(3);
  job.Group(2);  // The third runs, but takes no part.
  job.Wait(kTimeout * 0.9);
  EXPECT_EQ(job.verdict().exit_code, kGoesOn);
  job.Wait(kTimeout * 0.2);
  EXPECT_THAT(job.verdict().message, HasSubstr("2 of the 3 ranks"));
}

TEST(ElasticPolicyTest, ALostNoticeDoesNotEndAFullJob) {
  Job job(/*min_ranks=*/3);
  job.Group(2);
  job.policy().CoordinatorLost();
  job.Wait(2 * kTimeout);
  EXPECT_EQ(job.verdict().exit_code, kGoesOn);
}

}  // namespace
}  // namespace halay::launcher
