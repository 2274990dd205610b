// Who gets a rank's shared memory, and what a rank does without any.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "runtime/host/local_handshake.h"
#include "runtime/host/topology.h"
#include "tests/runtime/host/job.h"

namespace halay {
namespace {

using testing::HasSubstr;

constexpr size_t kMiB = 1 << 20;

class FileSizeLimit {
 public:
  explicit FileSizeLimit(size_t bytes) {
    getrlimit(RLIMIT_FSIZE, &usual_);
    const rlimit low = {.rlim_cur = bytes, .rlim_max = usual_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &low);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &usual_); }

 private:
  rlimit usual_{};
};

TEST(SharingTest, ABufferPastTheFileSizeLimitIsPrivateWithOneWarning) {
  constexpr int64_t kCount = kMiB;
  Job job("aa");
  testing::internal::CaptureStderr();
  std::vector<std::byte*> memory = {nullptr, job[1].Allocate(4 * kCount)};
  {
    const FileSizeLimit limit(kMiB);
    job[0].Allocate(1);
    memory[0] = job[0].Allocate(4 * kCount);
  }
  const std::vector<std::string> lines = absl::StrSplit(
      testing::internal::GetCapturedStderr(), '\n', absl::SkipEmpty());
  EXPECT_THAT(lines, testing::ElementsAre(HasSubstr("ulimit -f")));
  job.Run([&](Rank& rank) {
    const std::span values(reinterpret_cast<float*>(memory[rank.number()]),
                           kCount);
    std::ranges::fill(values, rank.number() + 1);
    HALAY_ASSERT_OK(rank.Run({SumOf(values.data(), kCount)}));
    EXPECT_EQ(std::ranges::count(values, 3), kCount);
  });
}

TEST(SharingTest, RanksThatPassTheCheckCanConnect) {
  for (const std::string layout : {"aa", "aaaaa"}) {
    const host::Tuning tuning = {.block_bytes = layout.size() * 65536};
    const auto passes = [&](size_t bytes) {
      const FileSizeLimit limit(bytes);
      return HostTransport::CheckSharedMemory(OptionsFor(layout, 0, tuning))
          .ok();
    };
    size_t least = 0;
    while (!passes(least)) least += 4096;
    EXPECT_GT(least, kMiB);
    const FileSizeLimit limit(least);
    const Job connected(layout, tuning);
  }
}

// Root can be two users in one process: a socket belongs to whoever listened or
// connected with it.
class OtherUserTest : public testing::Test {
 protected:
  static constexpr uid_t kNobody = 65534;

  void SetUp() override {
    if (seteuid(kNobody) != 0) GTEST_SKIP() << "needs root";
    nobodys_ = host::Listen().value();
    ASSERT_EQ(seteuid(0), 0);
  }

  // Rank 0 has the other user's listener, and rank 1 calls it.
  absl::Status Meet(int rank) const {
    host::Patience patience(absl::InfiniteDuration(),
                            [asked = 0]() mutable { return ++asked > 4; });
    const host::Listener none;
    const host::Descriptor file(open("/dev/null", O_RDONLY | O_CLOEXEC));
    return host::MeetNeighbours(
               rank == 0 ? nobodys_ : none,
               {.rank = rank, .memory = file.get(), .doorbell = file.get()},
               host::Topology(std::vector<std::string>{"a", "a"}),
               {nobodys_.name, ""}, patience)
        .status();
  }

  host::Listener nobodys_;
};

TEST_F(OtherUserTest, ARankGivesNothingToAnotherUsersListener) {
  EXPECT_THAT(Meet(1).message(), HasSubstr("runs as another user"));
}

TEST_F(OtherUserTest, ARankGivesNothingToAnotherUserWhoCalls) {
  for (const uid_t answering : {uid_t{0}, kNobody}) {
    ASSERT_EQ(seteuid(kNobody), 0);
    // This leaves a greeting that waits to be accepted.
    Meet(1).IgnoreError();
    ASSERT_EQ(seteuid(0), 0);
    ASSERT_EQ(seteuid(answering), 0);
    const absl::Status status = Meet(0);
    ASSERT_EQ(seteuid(0), 0);
    // Even the caller's own user finds it gone, but does try to answer.
    EXPECT_THAT(status.message(),
                HasSubstr(answering == 0 ? "gave up" : "cannot reach rank 1"));
  }
}

}  // namespace
}  // namespace halay
