#include "runtime/nccl/shared_memory.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <string>

namespace halay::nccl {
namespace {

constexpr const char* kVariable = "NCCL_SHM_DISABLE";
constexpr uint64_t kMiB = 1 << 20;

class NcclSharedMemoryTest : public testing::Test {
 protected:
  void SetUp() override { unsetenv(kVariable); }
  void TearDown() override { unsetenv(kVariable); }

  static std::string WarningFor(const Room& room) {
    testing::internal::CaptureStderr();
    FitNcclInto(room);
    return testing::internal::GetCapturedStderr();
  }
};

TEST_F(NcclSharedMemoryTest, ASmallFullOrMissingFolderIsAvoidedWithOneWarning) {
  for (const Room& room :
       {Room{.total_bytes = 64 * kMiB, .free_bytes = 64 * kMiB},
        Room{.total_bytes = 4096 * kMiB, .free_bytes = kMiB},
        Room::Of("/no such folder")}) {
    unsetenv(kVariable);
    EXPECT_THAT(WarningFor(room), testing::HasSubstr("--shm-size"));
    EXPECT_STREQ(std::getenv(kVariable), "1");
    EXPECT_EQ(WarningFor(room), "");
  }
}

TEST_F(NcclSharedMemoryTest, EnoughRoomOrTheUsersChoiceChangesNothing) {
  EXPECT_EQ(WarningFor({.total_bytes = 1024 * kMiB, .free_bytes = 200 * kMiB}),
            "");
  EXPECT_EQ(std::getenv(kVariable), nullptr);
  setenv(kVariable, "0", /*overwrite=*/1);
  EXPECT_EQ(WarningFor({}), "");
  EXPECT_STREQ(std::getenv(kVariable), "0");
}

TEST_F(NcclSharedMemoryTest, MeasuresARealFolder) {
  const Room room = Room::Of(testing::TempDir().c_str());
  EXPECT_GT(room.total_bytes, 0);
  EXPECT_GE(room.total_bytes, room.free_bytes);
}

}  // namespace
}  // namespace halay::nccl
