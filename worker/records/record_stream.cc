#include "worker/records/record_stream.h"

#include <algorithm>
#include <deque>
#include <exception>
#include <optional>
#include <span>
#include <stdexcept>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "runtime/blocked_signals.h"
#include "runtime/collective.h"
#include "worker/records/corpus_ring.h"
#include "worker/records/frame_reader.h"
#include "worker/records/lane.h"
#include "worker/records/record_file.h"
#include "worker/records/stream_position.h"

namespace halay::worker {
namespace {

constexpr size_t kBatchesAhead = 3;

std::vector<RecordFile> ProbeAll(const StreamOptions& options) {
  std::vector<RecordFile> files(options.files.size());
  std::ranges::transform(options.files, files.begin(), RecordFile::Probe);
  return files;
}

// Checks the first record, so that all ranks refuse wrong flags alike, and
// returns its size.
int64_t CheckFirstRecord(std::span<const RecordFile> files,
                         const RecordShape& shape) {
  for (const RecordFile& file : files) {
    FrameReader reader(file);
    if (const std::optional<Frame> frame = reader.Next()) {
      frame->Decode(shape);
      return reader.bookmark().offset;
    }
  }
  FailWithoutRecords(files.front().path, std::ssize(files));
}

// Finds a cut file, or one of another shape, now rather than hours later. The
// ranks share the files; those so short that this would be a scan are left.
void CheckLastRecords(std::span<const RecordFile> files, int64_t frame_bytes,
                      const StreamOptions& options) {
  const int64_t tail = 2 * frame_bytes;
  constexpr int64_t kFewestTails = 32;
  for (size_t at = options.rank; at < files.size(); at += options.ranks) {
    const RecordFile& file = files[at];
    if (file.compressed() || file.size < kFewestTails * tail) continue;
    for (const Frame& frame : ReadFramesIn(file, file.size - tail, file.size)) {
      frame.Decode(options.shape);
    }
  }
}

CorpusRing CheckAndCut(std::span<const RecordFile> files,
                       const StreamOptions& options) {
  const int64_t frame_bytes = CheckFirstRecord(files, options.shape);
  CheckLastRecords(files, frame_bytes, options);
  if (!options.shuffle) return CorpusRing::InOrder(files);
  return CorpusRing::ForShuffling(files, frame_bytes, options.global_batch);
}

// With more ranks than slots, the last have none, at the batch's end.
Slice OwnSlots(const StreamOptions& options) {
  return SliceOf(options.global_batch, options.rank, options.ranks);
}

// Fills a rank's slots of each global batch. Either a lane fills a run of
// slots, or a slot takes from a run of lanes in turn.
class SlotFiller {
 public:
  SlotFiller(const CorpusRing& ring, const StreamOptions& options,
             const StreamPosition& start)
      : shape_(options.shape),
        slots_per_lane_(
            std::max<int64_t>(1, options.global_batch / ring.arcs())),
        lanes_per_slot_(
            std::max<int64_t>(1, ring.arcs() / options.global_batch)),
        first_slot_(OwnSlots(options).offset),
        end_slot_(first_slot_ + OwnSlots(options).count),
        step_(start.step) {
    const std::optional<uint64_t> seed =
        options.shuffle ? std::optional(options.seed) : std::nullopt;
    for (int64_t lane = FirstLaneOf(first_slot_);
         lane < FirstLaneOf(end_slot_ - 1) + lanes_per_slot_; ++lane) {
      lanes_.emplace_back(ring, seed, start.lanes[lane]);
    }
    for (int64_t batch = 0; batch < options.skipped_batches; ++batch) Next();
  }

  std::vector<PretrainingRecord> Next() {
    std::vector<PretrainingRecord> records;
    records.reserve(end_slot_ - first_slot_);
    // A lane that also fills a neighbour's slots must keep step with its copy.
    for (int64_t slot = first_slot_ - (first_slot_ % slots_per_lane_);
         slot < end_slot_ || slot % slots_per_lane_ != 0; ++slot) {
      const int64_t lane = FirstLaneOf(slot) + (step_ % lanes_per_slot_);
      const Frame frame = lanes_[lane - FirstLaneOf(first_slot_)].Draw();
      if (slot >= first_slot_ && slot < end_slot_) {
        records.push_back(frame.Decode(shape_));
      }
    }
    ++step_;
    return records;
  }

  StreamPosition position() const {
    StreamPosition position{.step = step_};
    position.lanes.reserve(lanes_.size());
    for (const Lane& lane : lanes_) position.lanes.push_back(lane.place());
    return position;
  }

 private:
  int64_t FirstLaneOf(int64_t slot) const {
    return slot / slots_per_lane_ * lanes_per_slot_;
  }

  const RecordShape shape_;
  const int64_t slots_per_lane_;
  const int64_t lanes_per_slot_;
  const int64_t first_slot_;
  const int64_t end_slot_;
  int64_t step_;
  std::vector<Lane> lanes_;
};

class PrefetchingStream final : public RecordStream {
 public:
  PrefetchingStream(const StreamOptions& options,
                    std::span<const std::string> positions)
      : files_(ProbeAll(options)),
        identity_(StreamIdentity::Of(options, files_)),
        ring_(CheckAndCut(files_, options)),
        filler_(ring_, options,
                MergePositions(identity_, ring_.arcs(), positions)),
        consumed_(filler_.position()) {
    const BlockedSignals blocked;
    thread_ = std::thread([this] { ReadAhead(); });
  }

  ~PrefetchingStream() override {
    {
      const absl::MutexLock lock(mutex_);
      closing_ = true;
    }
    thread_.join();
  }

  std::vector<PretrainingRecord> Next() override {
    const absl::MutexLock lock(
        mutex_, absl::Condition(this, &PrefetchingStream::HasAnswer));
    if (ready_.empty()) std::rethrow_exception(error_);
    Batch batch = std::move(ready_.front());
    ready_.pop_front();
    consumed_ = std::move(batch.position_after);
    return std::move(batch.records);
  }

  std::string Position() const override {
    return EncodePosition(identity_, consumed_);
  }

 private:
  struct Batch {
    std::vector<PretrainingRecord> records;
    StreamPosition position_after;
  };

  bool HasAnswer() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !ready_.empty() || error_ != nullptr;
  }
  bool HasRoomOrCloses() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return ready_.size() < kBatchesAhead || closing_;
  }

  void ReadAhead() {
    try {
      for (;;) {
        Batch batch{.records = filler_.Next(),
                    .position_after = filler_.position()};
        const absl::MutexLock lock(mutex_);
        ready_.push_back(std::move(batch));
        mutex_.Await(
            absl::Condition(this, &PrefetchingStream::HasRoomOrCloses));
        if (closing_) return;
      }
    } catch (...) {
      const absl::MutexLock lock(mutex_);
      error_ = std::current_exception();
    }
  }

  const std::vector<RecordFile> files_;
  const StreamIdentity identity_;
  const CorpusRing ring_;
  SlotFiller filler_;        // The thread's.
  StreamPosition consumed_;  // The caller's.

  absl::Mutex mutex_;
  std::deque<Batch> ready_ ABSL_GUARDED_BY(mutex_);
  // What making the batch after the last of `ready_` threw.
  std::exception_ptr error_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<RecordStream> RecordStream::Open(
    const StreamOptions& options, const std::vector<std::string>& positions) {
  if (options.files.empty() || options.rank < 0 ||
      options.rank >= options.ranks || options.global_batch <= 0) {
    throw std::invalid_argument(
        "a record stream needs files, a rank and a batch");
  }
  return std::make_unique<PrefetchingStream>(options, positions);
}

}  // namespace halay::worker
