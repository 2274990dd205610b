// That each way to get stuck has its own words, at its own time.

#include <cstdint>
#include <string>

#include "absl/time/time.h"
#include "coordinator/options.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/coordinator.pb.h"
#include "tests/coordinator/scripted_job.h"

namespace halay::coordinator {
namespace {

using proto::Fault;
using proto::Pulse;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

constexpr Note::Reader kUser = Note::Reader::kUser;

Pulse Awaiting(const std::string& name,
               Pulse::Standing standing = Pulse::BLOCKED) {
  Pulse pulse;
  pulse.set_standing(standing);
  pulse.set_step(7);
  pulse.add_pending()->set_name(name);
  pulse.set_awaited(1);
  pulse.set_pending_count(1);
  return pulse;
}

class CrossedTest : public ::testing::Test {
 protected:
  CrossedTest() {
    job_.Start();
    job_.pulses = {{0, Awaiting("a")}, {1, Awaiting("b")}, {2, Awaiting("a")}};
  }

  const std::string table_ =
      "\n  ranks 0, 2 on hosts h0, h2, at step 7: waiting for \"a\", which "
      "rank 1 has not submitted"
      "\n  rank 1 on host h1, at step 7: waiting for \"b\", which ranks 0, 2 "
      "have not submitted";
  ScriptedJob job_{{.size = 3}};
};

TEST_F(CrossedTest, IsADeadlockByTheThirdHeartbeat) {
  job_.Pass(2);
  EXPECT_EQ(job_.inbox(0).verdict, "");
  job_.Pass(1);
  for (const StreamId rank : {0, 1, 2}) {
    EXPECT_EQ(
        job_.inbox(rank).verdict,
        "deadlock: every rank waits, and none can submit anything" + table_);
  }
}

TEST_F(CrossedTest, IsOnlyAWarningWhileAThreadMaySubmit) {
  job_.pulses[1].set_standing(Pulse::WAITING);
  job_.Pass(20);
  EXPECT_EQ(job_.inbox(0).verdict, "");
  EXPECT_THAT(job_.Take(kUser),
              ElementsAre(AllOf(StartsWith("warning: every rank waits"),
                                HasSubstr(table_))));
}

TEST_F(CrossedTest, IsNoDeadlockWhileAMessageIsInFlight) {
  job_.pulses[1].set_balance(1);
  job_.Pass(20);
  EXPECT_EQ(job_.inbox(0).verdict, "");
  job_.pulses[0].set_balance(-1);
  job_.Pass(1);
  EXPECT_THAT(job_.inbox(0).verdict, StartsWith("deadlock"));
}

TEST_F(CrossedTest, IsNoDeadlockByPulsesThatHavePiledUp) {
  job_.Pass(10, absl::Milliseconds(1));
  EXPECT_EQ(job_.inbox(0).verdict, "");
}

TEST_F(CrossedTest, IsNoDeadlockWhileADecisionIsInFlight) {
  for (const StreamId rank : {0, 1, 2}) {
    job_.Say(rank, [](proto::RankMessage& message) {
      proto::Request& request = *message.mutable_readiness()->add_requests();
      request.mutable_operation()->set_name("new");
    });
  }
  job_.Pass(20);
  EXPECT_EQ(job_.inbox(0).verdict, "");
  job_.pulses[0].set_balance(-1);
  job_.Pass(1);
  EXPECT_THAT(job_.inbox(0).verdict, StartsWith("deadlock"));
}

TEST_F(CrossedTest, IsNoDeadlockDuringATransfer) {
  job_.pulses[1].mutable_transferring()->set_name("large");
  job_.Pass(20);
  EXPECT_EQ(job_.inbox(0).verdict, "");
}

TEST_F(CrossedTest, IsNoDeadlockWhileAnythingHappens) {
  for (uint64_t second = 0; second < 40; ++second) {
    job_.pulses[second / 2 % 3].set_activity(second / 2);
    job_.Pass(1);
  }
  EXPECT_EQ(job_.inbox(0).verdict, "");
  EXPECT_THAT(job_.Take(kUser), IsEmpty());
}

TEST_F(CrossedTest, IsNoDeadlockOnTheWordOfAFrozenRank) {
  job_.Pass(1);
  job_.frozen[1] = true;
  job_.Pass(29);
  EXPECT_EQ(job_.inbox(0).verdict, "");
  job_.Pass(2);
  job_.Blame(0, Fault::LOST, 1);
  EXPECT_EQ(
      job_.inbox(2).verdict,
      "rank 1 on host h1 was lost while \"x\" waited for it at step 7: it "
      "sent no heartbeat for 30 s");
}

TEST(DiagnosisTest, ASlowRankIsNamedEverMoreRarelyAndNotGivenUp) {
  ScriptedJob job({.size = 2});
  job.Start();
  job.pulses[0] = Awaiting("a");
  job.Pass(30);
  EXPECT_THAT(job.Take(kUser), IsEmpty());
  job.Pass(100);
  EXPECT_THAT(
      job.Take(kUser),
      ElementsAre("warning: rank 1 on host h1 has kept others waiting for 30 s"
                  "\n  rank 0 on host h0, at step 7: waiting for \"a\", which "
                  "rank 1 has not submitted"
                  "\n  rank 1 on host h1: busy with work of its own",
                  HasSubstr("for 60 s"), HasSubstr("for 120 s")));
  EXPECT_EQ(job.inbox(0).verdict, "");
}

TEST(DiagnosisTest, AStallTimeoutGivesASlowRankUp) {
  ScriptedJob job({.size = 2, .stall_timeout_s = 10});
  job.Start();
  job.pulses[0] = Awaiting("a");
  job.Pass(11);
  EXPECT_THAT(
      job.inbox(0).verdict,
      StartsWith("rank 1 on host h1 has kept others waiting for 10 s, past"));
}

TEST(DiagnosisTest, AlsoOneWithMoreOperationsThanAPulseLists) {
  ScriptedJob job({.size = 2, .stall_timeout_s = 10});
  job.Start();
  job.pulses[0] = Awaiting("a");
  job.pulses[1].add_pending()->set_name("b");
  job.pulses[1].set_pending_count(17);
  job.Pass(11);
  EXPECT_THAT(job.inbox(0).verdict, StartsWith("rank 1 on host h1 has kept"));
}

TEST(DiagnosisTest, TheVerdictWaitsForHowTheProcessEnded) {
  ScriptedJob job({.size = 2, .has_launcher = true});
  job.Start();
  job.Blame(0, Fault::LOST, 1);
  job.Disconnect(1);
  EXPECT_EQ(job.inbox(0).verdict, "");
  job.Notify("ended 1 0 137 it was killed by signal 9 (SIGKILL)");
  EXPECT_EQ(
      job.inbox(0).verdict,
      "rank 1 on host h1 was lost while \"x\" waited for it at step 7: it "
      "was killed by signal 9 (SIGKILL)");
}

TEST(DiagnosisTest, ButOnlyForASecond) {
  ScriptedJob job({.size = 2, .has_launcher = true});
  job.Start();
  job.Disconnect(1);
  job.Blame(0, Fault::LOST, 1);
  job.Pass(1);
  EXPECT_THAT(job.inbox(0).verdict, HasSubstr("closed without a shutdown"));
}

TEST(DiagnosisTest, ARankThatEndsBeforeItJoinsIsNotWaitedFor) {
  ScriptedJob job({.size = 2, .has_launcher = true});
  job.Notify("ended 1 0 0 it exited with code 0");
  EXPECT_EQ(job.inbox(job.Register(0)).verdict,
            "rank 1 did not join the job: it exited with code 0");
}

TEST(DiagnosisTest, AnAccusedRankThatStillSendsHeartbeatsIsCutOff) {
  for (const Fault::Kind kind : {Fault::LOST, Fault::CUT_OFF}) {
    ScriptedJob job({.size = 3});
    job.Start();
    job.Blame(0, kind, 2, /*witness=*/0);
    job.Pass(1);
    EXPECT_EQ(
        job.inbox(1).verdict,
        "rank 2 on host h2 and rank 0 on host h0 are both alive, but could "
        "not reach each other for \"x\" at step 7");
  }
}

TEST(DiagnosisTest, OneThatHasNotReturnedToANewCoordinatorIsLost) {
  ScriptedJob job({.size = 2});
  job.Register(0, [](proto::Registration& request) {
    request.set_returns(true);
    request.mutable_group()->set_size(2);
    request.mutable_legacy()->add_hosts("h0");
    request.mutable_legacy()->add_hosts("h1");
  });
  job.Blame(0, Fault::CUT_OFF, 1, /*witness=*/0);
  EXPECT_THAT(job.inbox(0).verdict, StartsWith("rank 1 on host h1 was lost"));
}

TEST(DiagnosisTest, TheReportHasTheLastOperationsOfTheLostRankToo) {
  ScriptedJob job({.size = 2});
  job.Start();
  job.pulses[0] = Awaiting("x");
  proto::Completion& done = *job.pulses[1].add_completions();
  done.mutable_operation()->set_name("w\033");
  done.set_tensors(3);
  done.set_step(6);
  job.Pass(1);
  job.Disconnect(1);
  job.Blame(0, Fault::LOST, 1);
  job.Pass(5);
  EXPECT_THAT(job.Take(Note::Reader::kFailureReport),
              ElementsAre(AllOf(
                  StartsWith("rank 1 on host h1 was lost"),
                  HasSubstr("  awaited  \"x\"\n"),
                  HasSubstr("  done     step 6: \"w\\033\" and 2 more\n"))));
}

TEST(DiagnosisTest, TheStatusHasRatesThatFallWhenStepsStop) {
  ScriptedJob job({.size = 1});
  job.Start();
  for (int64_t second = 1; second <= 20; ++second) {
    job.pulses[0].set_step(3 * second);
    job.pulses[0].set_samples(48 * second);
    job.Pass(1);
  }
  EXPECT_EQ(job.Inspect().ranks(0).steps_per_second(), 3);
  EXPECT_EQ(job.Inspect().ranks(0).samples_per_second(), 48);
  job.Pass(20);
  EXPECT_EQ(job.Inspect().ranks(0).steps_per_second(), 1);
}

}  // namespace
}  // namespace halay::coordinator
