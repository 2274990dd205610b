// Pretraining records, from folders of TFRecord files. Everything here throws
// models::InputError, naming the file and the record.

#ifndef HALAY_WORKER_RECORDS_RECORD_STREAM_H_
#define HALAY_WORKER_RECORDS_RECORD_STREAM_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "worker/records/pretraining_record.h"

namespace halay::worker {

// The record files in a folder, sorted, or the one file that `path` names.
// Never empty.
std::vector<std::filesystem::path> ListRecordFiles(
    const std::filesystem::path& path);

struct StreamOptions {
  std::vector<std::filesystem::path> files;
  RecordShape shape;
  int64_t global_batch = 0;
  uint64_t seed = 0;
  // False takes the files' records in their order, step after step.
  bool shuffle = true;
  int rank = 0;
  int ranks = 1;
  // So many batches after the given positions have been used up since.
  int64_t skipped_batches = 0;
};

// An endless sequence of global batches that does not depend on the number of
// ranks. A thread reads ahead.
class RecordStream {
 public:
  // `positions` is empty, or has the Position of each rank of an earlier job of
  // any size with the same files, seed and global batch.
  static std::unique_ptr<RecordStream> Open(
      const StreamOptions& options, const std::vector<std::string>& positions);

  virtual ~RecordStream() = default;

  // Of the next global batch, the run that SliceOf gives this rank.
  virtual std::vector<PretrainingRecord> Next() = 0;

  // After the last Next. Any bytes.
  virtual std::string Position() const = 0;
};

// This rank's share of `count` records, or of all if there are fewer. Which
// records those are does not depend on `ranks`.
std::vector<PretrainingRecord> ReadValidationRecords(
    const std::vector<std::filesystem::path>& files, const RecordShape& shape,
    int64_t count, int rank, int ranks);

}  // namespace halay::worker

#endif  // HALAY_WORKER_RECORDS_RECORD_STREAM_H_
