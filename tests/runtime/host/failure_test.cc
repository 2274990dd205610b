// Peers that die, leave or never come.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/host/posix.h"
#include "runtime/host/ucx_library.h"
#include "tests/runtime/host/job.h"

namespace halay {
namespace {

using ::absl::StatusCode;
using ::testing::HasSubstr;

constexpr host::Tuning kTuning{.block_bytes = 65536};
constexpr int64_t kCount = int64_t{1} << 22;

void ExpectError(const absl::Status& status, StatusCode code,
                 const std::string& text) {
  EXPECT_EQ(status.code(), code) << status;
  EXPECT_THAT(status.message(), HasSubstr(text));
}

// Rank 0 is this process, and rank 1 a child of it.
class KilledPeerTest : public testing::TestWithParam<std::string> {
 protected:
  // The child freezes when `body` returns.
  void Start(const std::function<void(Rank&)>& body) {
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
    child_ = fork();
    ASSERT_GE(child_, 0);
    const int rank = child_ == 0 ? 1 : 0;
    if (rank == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[1 - rank]);
    Connect(rank, host::Descriptor(ends[rank]));
    if (rank == 0) return;
    body(*rank_);
    for (;;) pause();
  }

  void Kill() {
    if (child_ <= 0) return;
    kill(child_, SIGKILL);
    waitpid(child_, nullptr, 0);
    child_ = 0;
  }

  void TearDown() override { Kill(); }

  absl::Status AwaitEvents(size_t count) {
    return rank_->Await([&] { return rank_->events().size() >= count; });
  }

  std::string Victim() const {
    return std::string("rank 1 on host ") + GetParam()[1];
  }

  std::optional<Rank> rank_;

 private:
  void Connect(int rank, const host::Descriptor& socket) {
    rank_.emplace(OptionsFor(GetParam(), rank, kTuning));
    std::vector<PeerAddress> ranks{{{GetParam()[0]}}, {{GetParam()[1]}}};
    const std::string& own = ranks[rank].address = rank_->transport().address();
    ASSERT_GT(write(socket.get(), own.data(), own.size()), 0);
    std::array<char, 4096> other{};
    const ssize_t bytes = read(socket.get(), other.data(), other.size());
    ASSERT_GT(bytes, 0);
    ranks[1 - rank].address.assign(other.data(), bytes);
    HALAY_ASSERT_OK(rank_->transport().Connect(ranks, kPatience));
  }

  pid_t child_ = 0;
};

TEST_P(KilledPeerTest, AnIdlePeersDeathIsAnEventUntilItIsNeeded) {
  Start([](Rank& rank) {
    rank.link().Send(0, "last words");
    rank.Flush().IgnoreError();
  });
  HALAY_ASSERT_OK(AwaitEvents(1));
  Kill();
  HALAY_ASSERT_OK(AwaitEvents(2));
  EXPECT_EQ(rank_->events()[1].rank, 1);
  EXPECT_TRUE(rank_->events()[1].lost);
  HALAY_ASSERT_OK(rank_->Step().status());

  float value = 1;
  ExpectError(rank_->Run({SumOf(&value, 1)}), StatusCode::kAborted, Victim());
}

TEST_P(KilledPeerTest, ADeathInMidTransferFailsTheBucketForGood) {
  const auto launch = [](Rank& rank) {
    rank.Launch({SumOf(rank.Allocate(kCount * sizeof(float)), kCount)});
  };
  Start([&](Rank& rank) {
    launch(rank);
    int steps = 0;
    rank.Await([&] { return ++steps > 3; }).IgnoreError();
    raise(SIGKILL);
  });
  testing::internal::CaptureStdout();
  launch(*rank_);
  const absl::Status status = rank_->Await([&] { return rank_->finished(); });
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  ExpectError(status, StatusCode::kAborted, Victim());
  EXPECT_EQ(rank_->Step().status(), status);
  EXPECT_TRUE(rank_->events().back().lost);
}

TEST_P(KilledPeerTest, AFrozenPeerDoesNotHoldUpDestruction) {
  Start([](Rank& /*rank*/) {});
  rank_->Launch({SumOf(rank_->Allocate(kCount * sizeof(float)), kCount)});
  rank_->link().Send(1, std::string(kCount, 'x'));
  HALAY_ASSERT_OK(rank_->Step().status());
  EXPECT_FALSE(rank_->link().Flushed());
  rank_.reset();
}

TEST_P(KilledPeerTest, APeerThatFinishedAndExitedFailsNobody) {
  const auto broadcast = [](float& value) {
    Collective collective = SumOf(&value, 1);
    collective.kind = CollectiveKind::kBroadcast;
    collective.root = 1;
    return collective;
  };
  Start([&](Rank& rank) {
    float value = 42;
    rank.Run({broadcast(value)}).IgnoreError();
    rank.Flush().IgnoreError();
    _exit(0);
  });
  HALAY_ASSERT_OK(AwaitEvents(1));
  ASSERT_TRUE(rank_->events()[0].lost);
  float value = 0;
  HALAY_ASSERT_OK(rank_->Run({broadcast(value)}));
  EXPECT_EQ(value, 42);
}

INSTANTIATE_TEST_SUITE_P(Layouts, KilledPeerTest, testing::Values("aa", "ab"),
                         [](const auto& test) { return test.param; });

TEST(FailureTest, MemoryThatALenderTookBackIsNotTrusted) {
  Job job("aa");
  for (const int rank : {0, 1}) {
    Collective broadcast = SumOf(job[rank].Allocate(sizeof(float)), 1);
    broadcast.kind = CollectiveKind::kBroadcast;
    job[rank].Launch({broadcast});
  }
  HALAY_ASSERT_OK(job[0].Step().status());
  job[0].Leave();
  ExpectError(job[1].Step().status(), StatusCode::kAborted, "rank 0 on host a");
}

TEST(FailureTest, MemoryThatALenderTookBackIsNotWritten) {
  Job job("aa", {.algorithm = host::Algorithm::kOwner});
  std::array<float*, 2> values{};
  for (const int rank : {0, 1}) {
    values[rank] = reinterpret_cast<float*>(job[rank].Allocate(sizeof(float)));
    *values[rank] = 1;
    job[rank].Launch({SumOf(values[rank], 1)});
  }
  HALAY_ASSERT_OK(job[1].Step().status());
  job[1].Leave();
  ExpectError(job[0].Step().status(), StatusCode::kAborted, "rank 1 on host a");
  EXPECT_EQ(*values[1], 1);
}

TEST(FailureTest, ASubsetCarriesOnWithoutARankThatLeft) {
  Job job("aaa");
  job[1].Leave();
  std::array<float, 3> values{1, 2, 4};
  for (const int rank : {0, 2}) {
    HALAY_ASSERT_OK(
        job[rank].Await([&] { return !job[rank].events().empty(); }));
    job[rank].LaunchBucket(
        {.ranks = {0, 2}, .transfers = {{SumOf(&values[rank], 1)}}});
    HALAY_ASSERT_OK(job[rank].Step().status());
  }
  HALAY_ASSERT_OK(job[0].Await([&] { return job[0].finished(); }));
  EXPECT_THAT(values, testing::ElementsAre(5, 2, 5));
}

TEST(FailureTest, RanksThatLaunchDifferentBucketsAreCaught) {
  Job job("aa");
  std::array<float, 3> values{};
  job[0].Launch({SumOf(values.data(), 2)});
  job[1].Launch({SumOf(&values[2], 1)});
  HALAY_ASSERT_OK(job[1].Step().status());
  ExpectError(job[0].Step().status(), StatusCode::kAborted,
              "different operation");
}

absl::Status ConnectAlone(const HostOptions& options, const HostOptions& absent,
                          absl::Duration timeout = absl::Milliseconds(20)) {
  Rank rank(options);
  Rank other(absent);
  std::vector<PeerAddress> ranks(2);
  ranks[options.rank] = {options.host, rank.transport().address()};
  ranks[absent.rank] = {absent.host, other.transport().address()};
  return rank.transport().Connect(ranks, timeout);
}

TEST(ConnectTest, NamesARankThatDoesNotAnswer) {
  for (const std::string layout : {"aa", "ab"}) {
    for (const int absent : {0, 1}) {
      ExpectError(ConnectAlone(OptionsFor(layout, 1 - absent, kTuning),
                               OptionsFor(layout, absent, kTuning)),
                  StatusCode::kDeadlineExceeded,
                  "rank " + std::to_string(absent) + " on host");
    }
  }
}

TEST(ConnectTest, KeepsAskingWhetherToGiveUp) {
  for (const std::string layout : {"aa", "ab"}) {
    for (const int absent : {0, 1}) {
      HostOptions options = OptionsFor(layout, 1 - absent, kTuning);
      options.gives_up = [asked = 0]() mutable { return ++asked > 20; };
      ExpectError(ConnectAlone(options, OptionsFor(layout, absent, kTuning),
                               absl::InfiniteDuration()),
                  StatusCode::kAborted,
                  "gave up waiting for rank " + std::to_string(absent));
    }
  }
}

TEST(ConnectTest, RefusesSettingsThatDisagree) {
  const HostOptions first = OptionsFor("aa", 0, {});
  ExpectError(ConnectAlone(first, OptionsFor("aa", 1, {.block_bytes = 128})),
              StatusCode::kInvalidArgument,
              "rank 1 on host a has HALAY_BLOCK_BYTES=128");
  ExpectError(
      ConnectAlone(first,
                   OptionsFor("aa", 1, {.algorithm = host::Algorithm::kOwner})),
      StatusCode::kInvalidArgument, "HALAY_ALGORITHM=owner, but rank 0");
  ExpectError(ConnectAlone(first, OptionsFor("ab", 1, {})),
              StatusCode::kInvalidArgument, "single host");
}

TEST(ConnectTest, ReadsTheEnvironmentOnce) {
  const auto create = [](const char* variable, const char* value) {
    setenv(variable, value, /*overwrite=*/1);
    auto transport = HostTransport::Create({});
    unsetenv(variable);
    return transport;
  };
  EXPECT_THAT(create("HALAY_BLOCK_BYTES", "4096").value()->address(),
              HasSubstr("BYTES=4096 "));
  EXPECT_THAT(create("HALAY_ALGORITHM", "direct").value()->address(),
              HasSubstr("=direct"));
  for (const char* bad : {"0", "-1", "64k", "99999999999"}) {
    ExpectError(create("HALAY_BLOCK_BYTES", bad).status(),
                StatusCode::kInvalidArgument,
                std::string("HALAY_BLOCK_BYTES is \"") + bad);
  }
  ExpectError(create("HALAY_ALGORITHM", "ring").status(),
              StatusCode::kInvalidArgument, "must be auto, direct or owner");
}

TEST(ConnectTest, SaysWhyUcxCannotBeLoaded) {
  ExpectError(host::UcxLibrary::Load(std::array{"libabsent.so"}).status(),
              StatusCode::kFailedPrecondition,
              "needs UCX, which cannot be loaded: libabsent.so");
  ExpectError(host::UcxLibrary::Load(std::array{"libm.so.6"}).status(),
              StatusCode::kFailedPrecondition, "ucp_cleanup");
}

TEST(ConnectTest, PassesOnUcxsComplaint) {
  HostOptions options = OptionsFor("ab", 0, {});
  options.loopback_only = false;
  setenv("UCX_TLS", "pigeon", /*overwrite=*/1);
  const absl::Status status = HostTransport::Create(options).status();
  unsetenv("UCX_TLS");
  ExpectError(status, StatusCode::kUnavailable, "pigeon");
}

TEST(ConnectTest, RefusesBadOptionsAndAddresses) {
  ExpectError(HostTransport::Create({.rank = 2, .size = 2}).status(),
              StatusCode::kInvalidArgument, "no rank 2");
  Rank rank(HostOptions{});
  ExpectError(rank.transport().Connect({}, kPatience),
              StatusCode::kInvalidArgument, "0 addresses for 1 ranks");
  ExpectError(rank.transport().Connect({{"a", "nonsense"}}, kPatience),
              StatusCode::kInvalidArgument, "unreadable address");
}

}  // namespace
}  // namespace halay
