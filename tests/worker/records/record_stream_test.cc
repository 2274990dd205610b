// The order of the records, and what reading them costs. The file formats and
// their errors are in test_record_files.py.

#include "worker/records/record_stream.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <functional>
#include <numeric>
#include <random>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "models/input_error.h"
#include "runtime/collective.h"
#include "worker/records/example_codec.h"
#include "worker/records/record_frame.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Serials = std::vector<int>;

enum class Storage { kPlain, kGzip, kMixed, kGzipMembers, kZlib };

// The kernel's count, for all threads.
int64_t BytesReadBy(const std::function<void()>& work) {
  const auto so_far = [] {
    std::string name;
    int64_t bytes = -1;
    std::ifstream("/proc/self/io") >> name >> bytes;
    EXPECT_EQ(name, "rchar:");
    return bytes;
  };
  const int64_t before = so_far();
  work();
  return so_far() - before;
}

std::string Deflate(std::string bytes, bool gzip) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, gzip ? 31 : 15, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string Wrap(const std::string& bytes, Storage storage, size_t file) {
  if (storage == Storage::kPlain) return bytes;
  if (storage == Storage::kMixed && file % 2 == 0) return bytes;
  if (storage != Storage::kGzipMembers) {
    return Deflate(bytes, storage != Storage::kZlib);
  }
  std::string members;
  for (size_t at = 0; at < bytes.size(); at += 300001) {
    members += Deflate(bytes.substr(at, 300001), true);
  }
  return members;
}

Serials SerialsOf(const std::vector<PretrainingRecord>& records) {
  Serials serials;
  for (const PretrainingRecord& record : records) {
    serials.push_back(record.ids[0]);
  }
  return serials;
}

Serials Sorted(Serials serials) {
  std::ranges::sort(serials);
  return serials;
}

Serials Upto(int count) {
  Serials serials(count);
  std::iota(serials.begin(), serials.end(), 0);
  return serials;
}

// A record's first id is its serial number in the corpus.
class RecordStreamTest : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  void Write(const std::vector<int>& sizes, Storage storage, int length = 16) {
    fs::remove_all(folder_);
    fs::create_directories(folder_);
    options_.shape = {.sequence_length = length,
                      .predictions = 2,
                      .vocabulary_size = 1 << 20};
    options_.files.clear();
    records_ = 0;
    bytes_ = 0;
    for (size_t file = 0; file < sizes.size(); ++file) {
      std::string bytes;
      for (int i = 0; i < sizes[file]; ++i) {
        PretrainingRecord record;
        record.ids.resize(length - Below(length / 2));
        for (int32_t& id : record.ids) id = Below(30000);
        record.ids[0] = records_++;
        AppendFrame(EncodeRecord(record, options_.shape), bytes);
      }
      bytes = Wrap(bytes, storage, file);
      bytes_ += std::ssize(bytes);
      options_.files.push_back(folder_ / absl::StrCat(file, ".tfrecord"));
      std::ofstream(options_.files.back(), std::ios::binary) << bytes;
    }
  }

  int Below(int limit) { return static_cast<int>(random_() % limit); }

  // From empty to `largest`, most of them small.
  std::vector<int> UnequalSizes(int files, int largest) {
    std::vector<int> sizes(files);
    for (int& size : sizes) size = Below(Below(largest) + 1);
    sizes[Below(files)] = largest;
    return sizes;
  }

  std::unique_ptr<RecordStream> Open(
      int rank, int ranks, const std::vector<std::string>& positions = {}) {
    options_.rank = rank;
    options_.ranks = ranks;
    return RecordStream::Open(options_, positions);
  }

  // The global batches end to end. Starts from `positions`, and leaves the
  // job's own there.
  Serials RunJob(int ranks, int64_t steps,
                 std::vector<std::string>& positions) {
    Serials all(steps * options_.global_batch);
    std::vector<std::string> after;
    for (int rank = 0; rank < ranks; ++rank) {
      const auto stream = Open(rank, ranks, positions);
      const auto [first, share] = SliceOf(options_.global_batch, rank, ranks);
      for (int64_t step = 0; step < steps; ++step) {
        const Serials serials = SerialsOf(stream->Next());
        EXPECT_EQ(std::ssize(serials), share);
        std::ranges::copy(serials,
                          all.begin() + (step * options_.global_batch) + first);
      }
      after.push_back(stream->Position());
    }
    positions = after;
    return all;
  }

  Serials RunJob(int ranks, int64_t steps) {
    std::vector<std::string> positions;
    return RunJob(ranks, steps, positions);
  }

  // Expects of `passes` that no record is ever more than two turns ahead.
  void ExpectEvenCoverage(int passes) {
    const int64_t batch = options_.global_batch;
    const Serials drawn = RunJob(1, (passes * records_ / batch) + 1);
    std::vector<int> turns(records_);
    int worst = 0;
    for (size_t at = 0; at < drawn.size(); ++at) {
      ++turns[drawn[at]];
      if ((at + 1) % (batch * (1 + (records_ / batch / 8))) != 0) continue;
      const auto [least, most] = std::ranges::minmax(turns);
      worst = std::max(worst, most - least);
    }
    EXPECT_LE(worst, 2);
  }

  // Over one pass, each rank reads its part of the bytes, give or take a third.
  void ExpectSharedReading(int ranks) {
    for (const int rank : {0, ranks / 2, ranks - 1}) {
      const int64_t bytes = BytesReadBy([&] {
        const auto stream = Open(rank, ranks);
        for (int64_t n = 0; n < records_; n += options_.global_batch) {
          stream->Next();
        }
      });
      const int64_t probes = 20 * std::ssize(options_.files);
      EXPECT_NEAR(1.0 * (bytes - probes) * ranks / bytes_, 1, 0.33) << rank;
    }
  }

  Serials Validation(int count, int ranks) {
    Serials all;
    for (int rank = 0; rank < ranks; ++rank) {
      const Serials share = SerialsOf(ReadValidationRecords(
          options_.files, options_.shape, count, rank, ranks));
      EXPECT_NEAR(share.size(), 1.0 * std::min(count, records_) / ranks, 0.99);
      all.insert(all.end(), share.begin(), share.end());
    }
    return Sorted(all);
  }

  const fs::path folder_ =
      fs::path(::testing::TempDir()) / absl::StrCat("halay-records-", getpid());
  std::mt19937 random_{7};
  StreamOptions options_{.global_batch = 12, .seed = 42};
  int records_ = 0;
  int64_t bytes_ = 0;
};

TEST_F(RecordStreamTest, NeitherRanksNorResumesChangeTheOrder) {
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    const int files = std::array{1, 2, 7, 90}[trial % 4];
    Write(UnequalSizes(files, 1 + Below(files == 90 ? 150 : 4000)),
          static_cast<Storage>(trial % 5));
    const int batch = std::array{1, 12, 12, 35, 96, 600}[Below(6)];
    options_.global_batch = batch;
    options_.seed = random_();
    options_.shuffle = trial % 7 != 0;
    Serials pieced;
    std::vector<std::string> positions;
    for (int job = 0; job < 4; ++job) {
      const int steps = job == 1 ? Below(2) : 1 + Below(1 + (records_ / batch));
      const Serials more = RunJob(1 + Below(7), steps, positions);
      pieced.insert(pieced.end(), more.begin(), more.end());
    }
    ASSERT_EQ(pieced, RunJob(1, std::ssize(pieced) / batch));
  }
}

TEST_F(RecordStreamTest, GoesOnSomeBatchesAfterAPosition) {
  Write({300, 40}, Storage::kPlain);
  const Serials all = RunJob(1, 9);
  std::vector<std::string> positions;
  RunJob(3, 2, positions);
  options_.skipped_batches = 4;
  EXPECT_EQ(RunJob(5, 3, positions),
            Serials(all.begin() + (6 * options_.global_batch), all.end()));
}

// If this fails, old checkpoints would resume on other records: raise
// kPositionVersion along with the numbers.
TEST_F(RecordStreamTest, TheOrderIsThatOfEarlierBuilds) {
  Write({9000, 0, 3000}, Storage::kPlain);
  const Serials drawn = RunJob(1, 1500);
  EXPECT_THAT(Serials(drawn.end() - 4, drawn.end()),
              ::testing::ElementsAre(7562, 6210, 4856, 2090));
}

TEST_F(RecordStreamTest, WithoutShufflingStepsFollowTheFilesAndWrap) {
  Write({5, 0, 17, 0, 1, 8}, Storage::kMixed);
  options_.shuffle = false;
  Serials expected = Upto(8 * 12);
  for (int& serial : expected) serial %= records_;
  for (const int ranks : {1, 2, 3, 4}) EXPECT_EQ(RunJob(ranks, 8), expected);
}

TEST_F(RecordStreamTest, ATinyCorpusComesInExactPassesOfNewOrders) {
  Write({59, 1}, Storage::kMixed);
  options_.global_batch = 128;
  const Serials drawn = RunJob(4, 15);
  std::set<Serials> orders;
  for (auto pass = drawn.begin(); pass != drawn.end(); pass += 60) {
    EXPECT_EQ(Sorted({pass, pass + 60}), Upto(60));
    orders.emplace(pass, pass + 60);
  }
  EXPECT_EQ(orders.size(), 32U);
}

TEST_F(RecordStreamTest, RecordsOfSmallAndLargeFilesComeEquallyOften) {
  for (const Storage storage :
       {Storage::kPlain, Storage::kGzip, Storage::kMixed}) {
    for (const std::vector<int>& sizes :
         {std::vector{3, 3000, 1, 0, 20, 9}, std::vector(13, 250),
          UnequalSizes(150, 100)}) {
      Write(sizes, storage);
      for (const int batch : {12, 1024}) {
        SCOPED_TRACE(absl::StrCat(static_cast<int>(storage), " ", sizes.size(),
                                  " ", batch));
        options_.global_batch = batch;
        ExpectEvenCoverage(10);
      }
    }
  }
}

// Twelve passes take each of 1, 2, 3, 4, 6 or 12 lanes round the ring.
TEST_F(RecordStreamTest, WholeRoundsHaveEveryRecordExactlyAsOften) {
  for (const Storage storage : {Storage::kPlain, Storage::kGzip}) {
    Write(UnequalSizes(60, 90), storage);
    ASSERT_GT(records_, 1100);
    std::vector<int> turns(records_);
    for (const int serial : RunJob(3, records_)) ++turns[serial];
    EXPECT_THAT(turns, ::testing::Each(12));
  }
}

TEST_F(RecordStreamTest, DocumentOrderIsLostAndPassesAndSeedsDiffer) {
  for (const Storage storage : {Storage::kPlain, Storage::kGzip}) {
    Write(
        storage == Storage::kPlain ? std::vector{19200} : std::vector(384, 50),
        storage);
    options_.global_batch = 32;
    const int steps = records_ / 32;
    const Serials drawn = RunJob(1, 2 * steps);

    // With a perfect shuffle, a batch has 31.2 documents of 20 records. With a
    // buffer of an eighth of a pass, 12% of neighbours come within four steps.
    std::set<std::pair<int, int>> documents;
    std::vector<int> step_of(records_);
    for (int at = 0; at < records_; ++at) {
      documents.emplace(at / 32, drawn[at] / 20);
      step_of[drawn[at]] = at / 32;
    }
    EXPECT_GT(documents.size(), 31U * steps);
    int close_neighbours = 0;
    for (int serial = 1; serial < records_; ++serial) {
      close_neighbours += std::abs(step_of[serial] - step_of[serial - 1]) <= 4;
    }
    EXPECT_LT(close_neighbours, records_ / 5);

    // Neither the place in the corpus nor the first pass foretells the step.
    const auto correlation = [&](const std::function<double(int)>& share_of) {
      double sum = 0;
      for (int at = 0; at < records_; ++at) {
        sum += ((1.0 * at / records_) - 0.5) *
               (share_of(drawn[records_ + at]) - 0.5);
      }
      return 12 * sum / records_;
    };
    EXPECT_NEAR(correlation([&](int n) { return 1.0 * n / records_; }), 0,
                0.15);
    EXPECT_NEAR(correlation([&](int n) { return 1.0 * step_of[n] / steps; }), 0,
                0.15);

    ++options_.seed;
    const Serials other = RunJob(1, 10);
    EXPECT_LT(std::inner_product(other.begin(), other.end(), drawn.begin(), 0,
                                 std::plus(), std::equal_to()),
              10);
  }
}

TEST_F(RecordStreamTest, RanksShareTheReadingOfMoreFilesThanCanBeOpen) {
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit few{.rlim_cur = 32, .rlim_max = usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &usual); };
  for (const Storage storage : {Storage::kPlain, Storage::kGzip}) {
    Write(UnequalSizes(2047, 80), storage);
    options_.global_batch = 12;
    for (const int ranks : {3, 4}) ExpectSharedReading(ranks);
    options_.global_batch = 256;
    ExpectSharedReading(64);
    EXPECT_LT(BytesReadBy([&] { RunJob(1, 1); }), bytes_ / 3);
  }
}

TEST_F(RecordStreamTest, RanksShareTheReadingOfOnePlainFile) {
  Write({40000}, Storage::kPlain);
  ExpectSharedReading(3);
  options_.global_batch = 256;
  ExpectSharedReading(16);
}

TEST_F(RecordStreamTest, AResumeSeeks) {
  for (const Storage storage : {Storage::kPlain, Storage::kGzip,
                                Storage::kGzipMembers, Storage::kZlib}) {
    Write({12000}, storage, 64);
    for (const bool shuffle : {true, false}) {
      options_.shuffle = shuffle;
      std::vector<std::string> positions;
      RunJob(1, 800, positions);
      std::vector<std::string> copy = positions;
      EXPECT_LT(BytesReadBy([&] { RunJob(1, 1, copy); }), bytes_ / 4);
      // On through the end of the file.
      const Serials unbroken = RunJob(1, 1100);
      EXPECT_EQ(RunJob(2, 300, positions),
                Serials(unbroken.end() - 3600, unbroken.end()));
    }
  }
}

// 3 GB of 512-token records, as one file named 2,047 times.
TEST_F(RecordStreamTest, ThePublishedRunFitsOneRankAndSplitsOver64) {
  const auto heap = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  for (const Storage storage : {Storage::kPlain, Storage::kGzip}) {
    Write({700}, storage, 512);
    options_.files.resize(2047, options_.files[0]);
    options_.global_batch = 4096;
    const size_t before = heap();
    const auto whole = Open(0, 1);
    const Serials batch = SerialsOf(whole->Next());
    EXPECT_LT(heap(), before + (size_t{160} << 20));
    EXPECT_LT(whole->Position().size(), size_t{9} << 20);
    EXPECT_EQ(SerialsOf(Open(63, 64)->Next()),
              Serials(batch.end() - 64, batch.end()));
  }
}

TEST_F(RecordStreamTest, APositionSurvivesAMoveButNoOtherChange) {
  Write({1500, 1500}, Storage::kPlain);
  const Serials unbroken = RunJob(1, 6);
  std::vector<std::string> positions;
  RunJob(2, 5, positions);
  fs::create_directory(folder_ / "moved");
  for (fs::path& file : options_.files) {
    fs::rename(file, folder_ / "moved" / file.filename());
    file = folder_ / "moved" / file.filename();
  }
  EXPECT_EQ(SerialsOf(Open(0, 1, positions)->Next()),
            Serials(unbroken.end() - 12, unbroken.end()));

  const auto expect_refusal = [&](const std::string& cause,
                                  const std::function<void()>& change) {
    const StreamOptions options = options_;
    const std::vector<std::string> saved = positions;
    change();
    EXPECT_THAT([&] { Open(0, 1, positions); },
                ThrowsMessage<models::InputError>(HasSubstr(cause)));
    options_ = options;
    positions = saved;
  };
  expect_refusal("another --seed", [&] { ++options_.seed; });
  expect_refusal("batch of 12, not 24", [&] { options_.global_batch = 24; });
  expect_refusal("with shuffling", [&] { options_.shuffle = false; });
  expect_refusal("changed, from 2", [&] { options_.files.pop_back(); });
  expect_refusal("or in order", [&] { std::ranges::reverse(options_.files); });
  expect_refusal("incomplete", [&] { positions.pop_back(); });
  expect_refusal("damaged", [&] { positions[1] = Open(1, 2)->Position(); });
  expect_refusal("damaged", [&] { positions[0][20] ^= 1; });
  expect_refusal("damaged", [&] { positions[0].clear(); });
  expect_refusal("it has version 99", [&] {
    positions[0].clear();
    AppendFrame("\x08\x63", positions[0]);
  });
}

TEST_F(RecordStreamTest, AFileThatChangesMeanwhileIsReportedForGood) {
  Write({100, 100}, Storage::kPlain);
  options_.shuffle = false;
  const auto stream = Open(0, 1);
  std::ofstream(options_.files[1], std::ios::app) << "more";
  for (int step = 0; step < 8; ++step) stream->Next();
  const std::string position = stream->Position();
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT([&] { stream->Next(); },
                ThrowsMessage<models::InputError>(
                    HasSubstr("1.tfrecord changed while it was being read")));
  }
  EXPECT_EQ(stream->Position(), position);
}

TEST_F(RecordStreamTest, ValidationTakesTheSameRecordsOnAnyRanks) {
  Write(UnequalSizes(100, 30), Storage::kMixed);
  for (const int count : {1, 50, records_ - 1}) {
    const Serials sample = Validation(count, 1);
    EXPECT_EQ(std::ssize(std::set(sample.begin(), sample.end())), count);
    for (const int ranks : {2, 3}) EXPECT_EQ(Validation(count, ranks), sample);
  }
  EXPECT_EQ(Validation(records_ + 5, 4), Upto(records_));

  Write({0, 0}, Storage::kMixed);
  EXPECT_THAT([&] { Validation(5, 1); },
              ThrowsMessage<models::InputError>(HasSubstr("holds no record")));
}

TEST_F(RecordStreamTest, ValidationSamplesManyFilesAndReadsLittle) {
  Write(std::vector(128, 100), Storage::kMixed, 128);
  std::set<int> files;
  const int64_t bytes = BytesReadBy([&] {
    for (const int serial : Validation(640, 1)) files.insert(serial / 100);
  });
  EXPECT_EQ(files.size(), 64U);
  EXPECT_GE(*files.rbegin(), 126);
  EXPECT_LT(bytes, bytes_ * 3 * 640 / records_);
}

}  // namespace
}  // namespace halay::worker
