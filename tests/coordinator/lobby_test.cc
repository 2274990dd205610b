// Who makes up an elastic job's groups.

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "coordinator/options.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/coordinator.pb.h"
#include "tests/coordinator/scripted_job.h"

namespace halay::coordinator {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr Options kElastic = {.size = 3, .min_size = 2};

// "1 of 2", "waits", or why the stream ended.
std::string Place(ScriptedJob& job, StreamId stream) {
  const ScriptedJob::Inbox& inbox = job.inbox(stream);
  if (inbox.end) return inbox.end->ToString();
  if (!inbox.welcome) return "waits";
  const proto::Group& group = inbox.welcome->group();
  return absl::StrCat(group.rank(), " of ", group.size(),
                      inbox.welcome->below_minimum() ? ", too few" : "");
}

class LobbyTest : public ::testing::Test {
 protected:
  explicit LobbyTest(const Options& options = kElastic) : job_(options) {
    job_.Start();
  }

  StreamId Regroup(StreamId stream, int slot, uint64_t incarnation = 0) {
    if (!job_.inbox(stream).end) job_.Leave(stream, /*regroups=*/true);
    return job_.Register(slot, [&](proto::Registration& request) {
      *request.mutable_group() = job_.inbox(stream).welcome->group();
      request.set_process_incarnation(incarnation);
    });
  }

  StreamId NewProcess(int slot, uint64_t incarnation) {
    return job_.Register(slot, [&](proto::Registration& request) {
      request.set_process_incarnation(incarnation);
      request.mutable_member()->set_pid(++last_pid_);
    });
  }

  std::string PlaceOf(StreamId stream) { return Place(job_, stream); }

  ScriptedJob job_;
  int last_pid_ = 1000;
};

TEST_F(LobbyTest, SurvivorsKeepTheirOrderAndANewcomerComesLast) {
  job_.Disconnect(0);
  const StreamId two = Regroup(2, 2);
  job_.Pass(100);
  EXPECT_EQ(PlaceOf(two), "waits") << "for a rank that is slow, but alive";
  EXPECT_THAT(job_.Take(Note::Reader::kUser),
              Contains("warning: the process started as rank 1 on host h1 has "
                       "kept the next group waiting for 60 s"));
  const StreamId one = Regroup(1, 1);
  EXPECT_EQ(PlaceOf(one), "0 of 2");
  EXPECT_EQ(PlaceOf(two), "1 of 2");

  EXPECT_FALSE(job_.inbox(one).regroup);
  const StreamId zero = NewProcess(0, 1);
  EXPECT_TRUE(job_.inbox(one).regroup);
  const StreamId second = Regroup(two, 2);
  EXPECT_EQ(PlaceOf(Regroup(one, 1)), "0 of 3");
  EXPECT_EQ(PlaceOf(second), "1 of 3");
  EXPECT_EQ(PlaceOf(zero), "2 of 3");
}

class ImpatientLobbyTest : public LobbyTest {
 protected:
  ImpatientLobbyTest()
      : LobbyTest({.size = 3, .min_size = 2, .stall_timeout_s = 10}) {}
};

TEST_F(ImpatientLobbyTest, GivesUpALiveRankThatDoesNotComeToRegroup) {
  const StreamId newcomer = NewProcess(3, 0);
  job_.Pass(50);
  const StreamId zero = Regroup(0, 0);
  job_.Pass(9);
  EXPECT_EQ(PlaceOf(zero), "waits");
  job_.Pass(1);
  EXPECT_EQ(PlaceOf(zero), "0 of 2");
  EXPECT_EQ(PlaceOf(newcomer), "1 of 2");
  EXPECT_THAT(PlaceOf(Regroup(2, 2)), HasSubstr("past --stall_timeout"));
}

TEST_F(LobbyTest, AGroupBelowTheMinimumIsToldSo) {
  job_.Disconnect(0);
  job_.Disconnect(1);
  EXPECT_EQ(PlaceOf(Regroup(2, 2)), "0 of 1, too few");
}

TEST_F(LobbyTest, AFrozenRankIsEvictedAndStaysOut) {
  job_.frozen[2] = true;
  job_.Pass(31);
  EXPECT_THAT(job_.Take(Note::Reader::kLauncher),
              Contains("evict 2 0 it sent no heartbeat for 30 s"));
  Regroup(0, 0);
  EXPECT_EQ(PlaceOf(Regroup(1, 1)), "1 of 2");
  EXPECT_THAT(PlaceOf(Regroup(2, 2)),
              StartsWith("ABORTED: this rank was evicted"));
  EXPECT_EQ(PlaceOf(NewProcess(2, 1)), "waits");
}

TEST_F(LobbyTest, ARankThatDiesBetweenTwoGroupsIsNotWaitedFor) {
  job_.Leave(2, /*regroups=*/true);
  Regroup(0, 0);
  const StreamId one = Regroup(1, 1);
  EXPECT_EQ(PlaceOf(one), "waits");
  job_.Notify("ended 2 0 137 it was killed");
  EXPECT_EQ(PlaceOf(one), "1 of 2");
}

TEST_F(LobbyTest, DuplicatesAndStaleIncarnationsAreRefused) {
  EXPECT_THAT(PlaceOf(NewProcess(1, 0)), StartsWith("ALREADY_EXISTS"));
  EXPECT_FALSE(job_.inbox(0).regroup);
  EXPECT_EQ(PlaceOf(NewProcess(1, 5)), "waits");
  EXPECT_THAT(PlaceOf(1), StartsWith("ABORTED"));
  EXPECT_THAT(PlaceOf(Regroup(1, 1)), HasSubstr("is stale"));
  EXPECT_THAT(PlaceOf(NewProcess(1, 4)), HasSubstr("is stale"));
}

TEST_F(LobbyTest, ARetiredRankIsDismissedAndItsExitEndsNothing) {
  job_.Notify("retire 2 0");
  EXPECT_TRUE(job_.inbox(0).regroup);
  EXPECT_THAT(PlaceOf(Regroup(2, 2)), StartsWith("OUT_OF_RANGE"));
  job_.Notify("ended 2 0 0 it exited with code 0");
  Regroup(0, 0);
  EXPECT_EQ(PlaceOf(Regroup(1, 1)), "1 of 2");
}

TEST_F(LobbyTest, OnceARankHasFinishedNoGroupForms) {
  const StreamId late = NewProcess(3, 0);
  job_.Leave(0, /*regroups=*/false);
  EXPECT_EQ(PlaceOf(late), "OUT_OF_RANGE: the job has finished");
  EXPECT_EQ(PlaceOf(Regroup(1, 1)), "OUT_OF_RANGE: the job has finished");
}

TEST_F(LobbyTest, ARankThatIsCutOffIsEvicted) {
  job_.Blame(0, proto::Fault::CUT_OFF, 1, /*witness=*/0);
  job_.Pass(1);
  Regroup(0, 0);
  EXPECT_THAT(PlaceOf(Regroup(1, 1)), HasSubstr("could not reach each other"));
  EXPECT_EQ(PlaceOf(Regroup(2, 2)), "1 of 2");
}

TEST_F(LobbyTest, ADeadlockIsNotTriedAgain) {
  for (const StreamId rank : {0, 1, 2}) {
    job_.pulses[rank].set_standing(proto::Pulse::BLOCKED);
  }
  job_.Pass(3);
  EXPECT_THAT(PlaceOf(Regroup(0, 0)), StartsWith("ABORTED: deadlock"));
}

TEST_F(LobbyTest, ANewCoordinatorFormsNoGroupBesideTheOneThatTrains) {
  ScriptedJob next({.size = 4, .min_size = 1});
  const StreamId newcomer = next.Register(3);
  next.Pass(5);
  for (const int slot : {0, 1, 2}) {
    const StreamId stream =
        next.Register(slot, [&](proto::Registration& request) {
          request.set_returns(true);
          *request.mutable_group() = job_.inbox(slot).welcome->group();
        });
    EXPECT_TRUE(next.inbox(stream).welcome);
    EXPECT_TRUE(next.inbox(stream).regroup);
  }
  next.Pass(100);
  EXPECT_EQ(Place(next, newcomer), "waits");
  EXPECT_EQ(next.Inspect().group(), 1);
  EXPECT_EQ(next.Inspect().failures(), 0);
}

}  // namespace
}  // namespace halay::coordinator
