// The corners that whole jobs cannot be steered into.

#include "worker/checkpoint/checkpoint.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <numeric>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "models/files/file_io.h"
#include "models/files/output_file.h"
#include "models/input_error.h"
#include "worker/checkpoint/checkpoint_folder.h"
#include "worker/checkpoint/manifest.h"
#include "worker/checkpoint/shard.h"
#include "worker/checkpoint/snapshot.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Snapshot, CopiesWhatIsLeftWhenDetachedAndNoSooner) {
  std::vector<float> live(700'000, 1);
  Snapshot snapshot;
  snapshot.Borrow(live);
  snapshot.Adopt({});
  snapshot.Adopt({7});
  std::vector<float> taken = snapshot.Take();
  const size_t first = taken.size();
  ASSERT_LT(first, live.size());
  std::ranges::fill(live, 2);
  snapshot.Detach();
  std::ranges::fill(live, 3);
  for (std::vector<float> block; !(block = snapshot.Take()).empty();) {
    taken.insert(taken.end(), block.begin(), block.end());
  }
  std::vector<float> expected(first, 1);
  expected.resize(live.size(), 2);
  expected.push_back(7);
  EXPECT_TRUE(taken == expected);
}

TEST(Manifest, KeepsAnyBytesAndNoticesAChange) {
  const std::string bytes("\xff\0caf\xe9", 6);
  std::string text = Manifest{
      .run = {.name = "é", .settings = {{"x", bytes}}},
      .step = 1234,
      .ranks = {{{"shard"},
                 bytes}}}.Text();
  const Manifest read = Manifest::Parse(text, "m");
  EXPECT_EQ(read.run.name, "é");
  EXPECT_EQ(read.run.settings.at(0).value, bytes);
  EXPECT_EQ(read.ranks.at(0).data_position, bytes);
  text.replace(text.find("\"step\": 1234"), 12, "\"step\": 1235");
  EXPECT_THAT([&] { Manifest::Parse(text, "m"); },
              ThrowsMessage<models::InputError>(HasSubstr("checksum")));
}

TEST(Manifest, RefusesARealNumberForAWholeOne) {
  for (const char* text :
       {R"({"version": 1e300})", R"({"version": 1, "crc32c": 1e300})"}) {
    EXPECT_THAT([&] { Manifest::Parse(text, "m"); },
                ThrowsMessage<models::InputError>(
                    HasSubstr("m is damaged: 1e+300 is not a whole number")));
  }
}

class Folder : public ::testing::Test {
 protected:
  ~Folder() override { fs::remove_all(folder_); }

  // Of one tensor, 0 to 9, which the ranks divide at `cuts`.
  fs::path Save(const std::string& name, int64_t step, int64_t began = 1,
                const std::vector<int64_t>& cuts = {0, 10}) const {
    Draft draft(folder_, name, step, "attempt");
    draft.Make();
    Manifest manifest = {.run = {.task = "t", .name = name, .began = began},
                         .step = step,
                         .tensors = {{"w", {2, 5}}}};
    for (int rank = 0; rank + 1 < std::ssize(cuts); ++rank) {
      std::vector<float> part(cuts[rank + 1] - cuts[rank]);
      std::iota(part.begin(), part.end(), static_cast<float>(cuts[rank]));
      Snapshot values;
      std::vector<Stretch> stretches;
      for (const auto quantity : {kValues, kMeans, kMeanSquares}) {
        stretches.push_back({quantity, "w", cuts[rank], std::ssize(part)});
        values.Borrow(part);
      }
      manifest.ranks.push_back(
          {WriteShard(draft.path() / ShardName(rank), stretches, values)});
    }
    draft.Publish(manifest.Text());
    return draft.destination();
  }

  std::vector<std::string> Names() const {
    std::error_code error;
    return NamesIn(folder_, error);
  }

  const fs::path folder_ =
      models::TemporaryBeside(fs::path(::testing::TempDir()) / "x");
};

TEST_F(Folder, TidyingKeepsEveryWholeCheckpointAndOtherRunsDrafts) {
  fs::rename(Save("a", 1), folder_ / "a-step1.replaced");
  fs::copy(Save("a", 2), folder_ / "a-step2.replaced");
  fs::create_directory(folder_ / ".a-step3.x.partial");
  fs::create_directory(folder_ / ".b-step3.x.partial");
  TidyUp(folder_, "a");
  EXPECT_THAT(Names(), ElementsAre(".b-step3.x.partial", "a-step1", "a-step2"));
}

TEST_F(Folder, TidyingKnowsAJobsDraftsUnderAnyName) {
  const std::string others = ".b-step3." + AttemptPrefix("two") + "x.partial";
  fs::create_directories(folder_ / others);
  fs::create_directory(folder_ /
                       (".c-step3." + AttemptPrefix("one") + "x.partial"));
  TidyUp(folder_, "a", "one");
  EXPECT_THAT(Names(), ElementsAre(others));
}

TEST_F(Folder, AStretchIsReadAcrossShards) {
  const Checkpoint saved = Checkpoint::Open(Save("", 1, 1, {0, 3, 4, 10}));
  std::vector<float> values(4);
  ShardReader(saved.folder(), saved.manifest())
      .ReadStretch({kMeans, "w", 2, 4}, values);
  EXPECT_THAT(values, ElementsAre(2, 3, 4, 5));
}

TEST_F(Folder, ShardsMustCoverEachTensor) {
  const Checkpoint saved = Checkpoint::Open(Save("", 1, 1, {1, 11}));
  EXPECT_THAT([&] { saved.OpenWeights(); },
              ThrowsMessage<models::InputError>(HasSubstr("do not add up")));
}

TEST_F(Folder, MissingRanksAreNamed) {
  const fs::path saved = Save("", 1, 1, {0, 1, 2, 3, 4, 5, 10});
  for (const int rank : {0, 2, 3, 4}) fs::remove(saved / ShardName(rank));
  EXPECT_THAT(
      [&] { Checkpoint::Open(saved); },
      ThrowsMessage<models::InputError>(HasSubstr("ranks 0, 2-4 of 6")));
}

TEST_F(Folder, PruningTouchesOnlyTheRunsEarlierSteps) {
  for (const int step : {1, 2, 9, 10, 30}) Save("a", step);
  Save("a", 3, /*began=*/2);
  for (const char* other : {"", "a-step1", "ab"}) Save(other, 1);
  fs::copy(folder_ / "a-step1", folder_ / "a-step1-best");
  Prune(folder_, {.name = "a", .began = 1}, /*step=*/10, /*keep=*/2);
  EXPECT_THAT(Names(), ElementsAre("a-step1-best", "a-step1-step1", "a-step10",
                                   "a-step3", "a-step30", "a-step9", "ab-step1",
                                   "step1"));
}

TEST_F(Folder, OnlyTheRunsOwnLeftoversGo) {
  for (const char* name : {".a-step1.f0.partial", ".a-step1-step2.f0.partial",
                           ".step1.f0.partial"}) {
    fs::create_directories(folder_ / name / "inside");
  }
  Save("a", 5);
  EXPECT_THAT(Names(), ElementsAre(".a-step1-step2.f0.partial",
                                   ".step1.f0.partial", "a-step5"));
}

TEST_F(Folder, ACheckpointCaughtWhileBeingReplacedIsFound) {
  fs::rename(Save("a", 2), folder_ / "a-step2.replaced");
  Save("a", 1);
  EXPECT_EQ(ListRuns(folder_).at(0).checkpoints.at(0).folder,
            folder_ / "a-step2.replaced");
  Save("a", 2);
  EXPECT_EQ(Checkpoint::Open(Save("a", 2, /*began=*/5)).run().began, 5);
  EXPECT_THAT(Names(), ElementsAre("a-step1", "a-step2"));
  // The later run comes first.
  EXPECT_EQ(ListRuns(folder_).at(0).checkpoints.size(), 1);
  EXPECT_EQ(ListRuns(folder_).at(0).identity->began, 5);
}

TEST_F(Folder, TheUsersFolderOfTheSameNameStays) {
  fs::create_directories(folder_ / "step1");
  models::WriteFile(folder_ / "step1" / "notes", "mine");
  EXPECT_THAT([&] { Save("", 1); },
              ThrowsMessage<std::runtime_error>(HasSubstr("is in the way")));
  EXPECT_THAT(Names(), ElementsAre("step1"));
  EXPECT_EQ(models::ReadFile(folder_ / "step1" / "notes"), "mine");
}

}  // namespace
}  // namespace halay::worker
