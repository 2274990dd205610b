// A checkpoint on disk. Reading one throws models::InputError.

#ifndef HALAY_WORKER_CHECKPOINT_CHECKPOINT_H_
#define HALAY_WORKER_CHECKPOINT_CHECKPOINT_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "models/files/weight_reader.h"
#include "worker/options.h"

namespace halay::worker {

// What a checkpoint says of its run.
struct RunIdentity {
  std::string task;  // "classify", "pretrain" or "squad".
  // Checkpoints are "{name}-step{N}", or "step{N}" where this is empty.
  std::string name;
  bool name_is_made_up = false;
  // When the run first began, in nanoseconds. A resumed run keeps it.
  int64_t began = 0;
  // The flags and facts that decide the run's course, as text.
  std::vector<Setting> settings;
  // The hub's model to take a tokenizer from, if the checkpoint holds none.
  std::string hub_tokenizer;
  std::string job;  // The Job::id of the elastic job that wrote it, if one did.
};

struct Manifest;

// Its folder has the model's config.json, and the tokenizer's files if the run
// had them.
class Checkpoint {
 public:
  // Whether `folder` is meant as one, whole or not.
  static bool IsOne(const std::filesystem::path& folder);

  // Throws unless it is whole, and of a version that this release reads.
  static Checkpoint Open(const std::filesystem::path& folder);

  // The same for one of `readers` that divide the checksums between them.
  static Checkpoint OpenAsOneOf(const std::filesystem::path& folder, int reader,
                                int readers);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return *manifest_; }
  const RunIdentity& run() const;
  int64_t step() const;  // How many were done.
  // Task::DataPosition of each rank that wrote it.
  std::vector<std::string> DataPositions() const;

  // Under Transformers' names.
  std::unique_ptr<models::WeightReader> OpenWeights() const;

 private:
  explicit Checkpoint(std::filesystem::path folder);

  std::filesystem::path folder_;
  std::shared_ptr<const Manifest> manifest_;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_CHECKPOINT_CHECKPOINT_H_
