#ifndef HALAY_WORKER_CHECKPOINT_CHECKPOINT_WRITER_H_
#define HALAY_WORKER_CHECKPOINT_CHECKPOINT_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "models/model.h"
#include "runtime/torch/unit_optimizer.h"
#include "worker/checkpoint/checkpoint.h"
#include "worker/job.h"

namespace halay::worker {

struct CheckpointPlan {
  std::filesystem::path folder;  // Made when it is first needed.
  RunIdentity run;
  int64_t keep = 0;  // Of this run's checkpoints; 0 keeps all.
  // The next update waits for a slow disk, where it would otherwise copy what
  // is not yet written.
  bool waits_for_disk = false;
  // Writes config.json and the tokenizer into an existing folder. Called on
  // rank 0, on another thread.
  std::function<void(const std::filesystem::path&)> describe_model;
  // Told the step of each checkpoint once that is whole, on another thread.
  std::function<void(int64_t)> note_saved;
};

// Writes one checkpoint at a time while training goes on. All ranks make the
// same calls. Once a write has failed on any rank, a later call throws.
class CheckpointWriter {
 public:
  // A collective. The arguments must outlive it.
  static std::unique_ptr<CheckpointWriter> Make(const Job& job,
                                                CheckpointPlan plan,
                                                const models::Model& model,
                                                const UnitOptimizer& optimizer);

  // Lets a write that has begun end, which needs no other call on any rank.
  virtual ~CheckpointWriter() = default;

  // Between steps, with `step` of them done. Waits for the checkpoint before.
  virtual void Begin(int64_t step, std::string data_position) = 0;

  // Before each UnitOptimizer::Step, which changes what is being saved.
  virtual void BeforeUpdate() = 0;

  // Waits until the last one that was begun is whole, and returns its folder.
  virtual std::filesystem::path Finish() = 0;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_CHECKPOINT_CHECKPOINT_WRITER_H_
