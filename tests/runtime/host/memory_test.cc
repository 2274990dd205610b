// Shared buffers: their pages, and who may touch them when.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "runtime/host/arena.h"
#include "runtime/host/plan.h"
#include "runtime/host/posix.h"
#include "tests/runtime/host/job.h"

namespace halay {
namespace {

constexpr int64_t kCount = int64_t{1} << 20;
constexpr size_t kBytes = kCount * sizeof(float);

int SharedMappings() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) {
    if (absl::StrContains(line, "memfd:halay")) ++count;
  }
  return count;
}

// The memory behind the fullest of this process's arenas.
size_t LargestArenaBytes() {
  size_t largest = 0;
  for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
    struct stat file{};
    if (absl::StrContains(read_symlink(fd).string(), "memfd:halay") &&
        stat(fd.path().c_str(), &file) == 0) {
      largest = std::max<size_t>(largest, file.st_blocks * 512);
    }
  }
  return largest;
}

std::span<float> Filled(void* data, float value) {
  const std::span values(static_cast<float*>(data), kCount);
  std::ranges::fill(values, value);
  return values;
}

void TakeTurnsUntilFinished(Job& job) {
  while (!job[0].finished() || !job[1].finished()) {
    HALAY_ASSERT_OK(job[0].Step().status());
    HALAY_ASSERT_OK(job[1].Step().status());
  }
}

TEST(MemoryTest, ABufferIsNotCopiedAndItsPagesReturn) {
  Job job("aa");
  const int mappings = SharedMappings();
  std::vector<std::unique_ptr<Buffer>> buffers;
  buffers.push_back(job[0].backend().Allocate(kBytes).value());
  buffers.push_back(job[1].backend().Allocate(kBytes).value());
  const size_t less_than_a_block = host::Tuning().block_bytes / 2;
  EXPECT_LT(LargestArenaBytes(), less_than_a_block);

  for (const int rank : {0, 1}) {
    job[rank].Launch({SumOf(Filled(buffers[rank]->data(), 1).data(), kCount)});
  }
  TakeTurnsUntilFinished(job);
  EXPECT_EQ(SharedMappings(), mappings + 4);
  EXPECT_GE(LargestArenaBytes(), kBytes);
  EXPECT_LT(LargestArenaBytes(), kBytes + less_than_a_block);

  buffers.clear();
  EXPECT_LT(LargestArenaBytes(), less_than_a_block);
  for (const int rank : {0, 1, 0}) HALAY_ASSERT_OK(job[rank].Step().status());
  EXPECT_EQ(SharedMappings(), mappings);
}

TEST(MemoryTest, ABufferIsZeroedAndOutlivesItsTransport) {
  for (const char* layout : {"a", "aa"}) {
    const auto buffer = Job(layout)[0].backend().Allocate(kBytes).value();
    EXPECT_EQ(buffer->size(), kBytes);
    const std::span values(static_cast<float*>(buffer->data()), kCount);
    EXPECT_EQ(std::ranges::count(values, 0), kCount);
  }
  EXPECT_EQ(SharedMappings(), 0);
}

TEST(MemoryTest, AnImpossibleAllocationFailsAndHarmsNothing) {
  Job job("aa");
  EXPECT_EQ(job[0].backend().Allocate(size_t{1} << 60).status().code(),
            absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(job[0].backend().Allocate(0).value()->size(), 0);
}

TEST(MemoryTest, ArenasAreTheUsersAloneAndCannotShrink) {
  const auto arena = host::Arena::Create(kBytes, /*shared=*/true).value();
  struct stat file{};
  ASSERT_EQ(fstat(arena->file().get(), &file), 0);
  EXPECT_EQ(file.st_mode & ALLPERMS, S_IRUSR | S_IWUSR);
  EXPECT_NE(ftruncate(arena->file().get(), 0), 0);
}

TEST(MemoryTest, AFastRankWaitsUntilASlowOneHasRead) {
  // With blocks this small, the pieces also outnumber a lane's tickets.
  for (const size_t block_bytes : {1024, 65536}) {
    Job job("aa", {.block_bytes = block_bytes});
    std::vector<std::span<float>> data;
    for (const int rank : {0, 1}) {
      data.push_back(Filled(job[rank].Allocate(kBytes), 1));
      Collective scatter = SumOf(data[rank].data(), kCount);
      scatter.kind = CollectiveKind::kReduceScatter;
      scatter.output = &data[rank][rank * kCount / 2];
      job[rank].Launch({scatter});
    }
    while (!job[0].finished()) {
      HALAY_ASSERT_OK(job[1].Step().status());
      while (job[0].Step().value()) continue;
    }
    std::ranges::fill(data[0], 0);
    TakeTurnsUntilFinished(job);
    EXPECT_EQ(std::ranges::count(data[1].subspan(kCount / 2), 2), kCount / 2);
  }
}

TEST(MemoryTest, AnOwnerLeavesItsSumsInItsNeighboursBuffer) {
  Job job("aa");
  std::vector<std::span<float>> data;
  for (const int rank : {0, 1}) {
    data.push_back(Filled(job[rank].Allocate(kBytes), 1));
    job[rank].Launch({SumOf(data[rank].data(), kCount)});
  }
  HALAY_ASSERT_OK(job[1].Step().status());
  while (job[0].Step().value()) continue;
  EXPECT_EQ(std::ranges::count(data[1], 2), kCount / 2);
  EXPECT_FALSE(job[0].finished());
}

TEST(MemoryTest, OneRankInPlaceTouchesNothing) {
  const host::Mapping forbidden =
      host::Map(host::Descriptor(), 0, kBytes, PROT_NONE).value();
  Job job("a");
  Collective average = SumOf(forbidden.get(), kCount);
  average.reduce = ReduceOp::kAverage;
  HALAY_ASSERT_OK(job[0].Run({average}));
}

TEST(MemoryTest, KeepsTheUsersMemoryAliveUntilTheBucketCompletes) {
  Job job("aa");
  std::weak_ptr<void> watched;
  for (const int rank : {1, 0}) {
    auto value = std::make_shared<float>(1);
    Collective sum = SumOf(value.get(), 1);
    watched = sum.keep_alive = std::move(value);
    job[rank].Launch({std::move(sum)});
  }
  EXPECT_FALSE(watched.expired());
  TakeTurnsUntilFinished(job);
  EXPECT_TRUE(watched.expired());
}

// The outputs are one small file mapped over and over, and most of the input is
// the kernel's page of zeroes, so this needs little memory.
TEST(MemoryTest, ReducesMoreThanTwoBillionElements) {
  constexpr size_t kWindow = size_t{1} << 24;
  constexpr size_t kRepeated = size_t{1} << 31;
  constexpr size_t kHuge = kRepeated + 5;
  Job("aa").Run([&](Rank& rank) {
    const auto zeroes = [] {
      host::Mapping mapping =
          host::Map({}, 0, kHuge, PROT_READ | PROT_WRITE).value();
      madvise(mapping.get(), kHuge, MADV_HUGEPAGE);
      return mapping;
    };
    const host::Mapping input = zeroes();
    const host::Mapping output = zeroes();
    const host::Descriptor file(memfd_create("window", MFD_CLOEXEC));
    ASSERT_EQ(ftruncate(file.get(), kWindow), 0);
    for (size_t at = 0; at < kRepeated; at += kWindow) {
      ASSERT_NE(mmap(output.get() + at, kWindow, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_FIXED | MAP_POPULATE, file.get(), 0),
                MAP_FAILED);
    }
    std::fill_n(output.get(), kWindow, std::byte{9});
    std::fill_n(input.get() + kRepeated, 5,
                static_cast<std::byte>(rank.number() + 1));
    HALAY_ASSERT_OK(rank.Run({{.kind = CollectiveKind::kAllreduce,
                               .type = DataType::kUInt8,
                               .shape = {kHuge},
                               .input = input.get(),
                               .output = output.get()}}));
    EXPECT_EQ(std::memcmp(output.get(), input.get(), kWindow), 0);
    EXPECT_EQ(std::count(output.get() + kRepeated, output.get() + kHuge,
                         std::byte{3}),
              5);
  });
}

// Rank 0's.
host::Plan PlanOf(std::span<const Transfer> bucket,
                  const std::vector<std::string>& hosts,
                  const host::Tuning& tuning) {
  host::Ranks ranks(hosts.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const host::Topology topology(hosts);
  return host::Planner(topology, 0, tuning)
      .Make(bucket, ranks, topology.size());
}

TEST(PlanTest, SmallTensorsShareOnePiece) {
  std::vector<float> memory(400);
  std::vector<Transfer> bucket;
  for (size_t i = 0; i < memory.size(); i += 4) {
    bucket.push_back({SumOf(&memory[i], 3)});
  }
  const host::Plan plan = PlanOf(bucket, {"a", "a"}, {});
  ASSERT_EQ(plan.pieces.size(), 1);
  EXPECT_EQ(plan.pieces[0].bytes, bucket.size() * 3 * sizeof(float));
}

TEST(PlanTest, CoversMoreThanFourBillionElementsExactlyOnce) {
  constexpr int64_t kHuge = (int64_t{1} << 32) + 5;
  const host::Mapping addresses =
      host::Map(host::Descriptor(), 0, kHuge * sizeof(float), PROT_NONE)
          .value();
  for (const CollectiveKind kind :
       {CollectiveKind::kAllreduce, CollectiveKind::kReduceScatter}) {
    Transfer transfer{SumOf(addresses.get(), kHuge)};
    transfer.collective.kind = kind;
    host::Plan plan = PlanOf({&transfer, 1}, {"a", "b", "a"},
                             {.block_bytes = size_t{1} << 26});
    std::ranges::sort(plan.pieces, {}, [](const host::Piece& piece) {
      return piece.extents[0].input;
    });
    const std::byte* next = addresses.get();
    for (const host::Piece& piece : plan.pieces) {
      ASSERT_EQ(piece.extents[0].input, next);
      next += piece.bytes;
    }
    EXPECT_EQ(next - addresses.get(), kHuge * sizeof(float));
  }
}

}  // namespace
}  // namespace halay
