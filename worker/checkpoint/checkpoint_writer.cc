#include "worker/checkpoint/checkpoint_writer.h"

#include <ATen/ops/from_blob.h>

#include <chrono>
#include <future>
#include <random>
#include <span>
#include <stdexcept>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "models/input_error.h"
#include "runtime/blocked_signals.h"
#include "worker/checkpoint/checkpoint_folder.h"
#include "worker/checkpoint/every_rank.h"
#include "worker/checkpoint/manifest.h"
#include "worker/checkpoint/shard.h"
#include "worker/checkpoint/snapshot.h"
#include "worker/checkpoint/state_stretches.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;

// Also has the collective negotiated, so that a checkpoint can be written after
// a SIGTERM that reached the coordinator too, as Slurm's does.
std::string AgreeOnAttempt(const Job& job) {
  const Outcome drawn = OnEveryRank(job, [] {
    std::random_device random;
    return absl::StrCat(absl::Hex(random()), absl::Hex(random()));
  });
  if (drawn.failure) throw std::runtime_error(*drawn.failure);
  return AttemptPrefix(job.id()) + drawn.results.front();
}

void AddTo(Snapshot& snapshot, const at::Tensor& view) {
  const auto count = static_cast<size_t>(view.numel());
  if (view.is_cpu()) {
    snapshot.Borrow({view.const_data_ptr<float>(), count});
    return;
  }
  std::vector<float> host(count);
  at::from_blob(host.data(), view.sizes(), at::kFloat).copy_(view);
  snapshot.Adopt(std::move(host));
}

// One checkpoint on its way to the disk.
struct Work {
  Manifest manifest;  // Without the files.
  std::string data_position;
  std::vector<Stretch> stretches;
  Snapshot values;
};

class BackgroundWriter final : public CheckpointWriter {
 public:
  BackgroundWriter(const Job& job, CheckpointPlan plan,
                   const models::Model& model, const UnitOptimizer& optimizer)
      : job_(job),
        plan_(std::move(plan)),
        model_(model),
        optimizer_(optimizer),
        attempt_(AgreeOnAttempt(job)) {}

  void Begin(int64_t step, std::string data_position) override;
  void BeforeUpdate() override;
  fs::path Finish() override;

 private:
  // These run in the background. The threads of all ranks meet without any help
  // from the training threads, and a rank that dies fails their collective. So
  // waiting for them takes no longer than the slowest disk.
  fs::path Write(Work& work) const;
  std::string WriteOwnFiles(Work& work, const fs::path& folder) const;

  const Job& job_;
  const CheckpointPlan plan_;
  const models::Model& model_;
  const UnitOptimizer& optimizer_;
  const std::string attempt_;
  std::unique_ptr<Work> work_;
  // Last, because destroying it waits for the thread.
  std::shared_future<fs::path> written_;
};

void BackgroundWriter::Begin(int64_t step, std::string data_position) {
  Finish();
  const OptimizerCounters counters = optimizer_.counters();
  work_ = std::make_unique<Work>();
  work_->manifest = {.run = plan_.run,
                     .step = step,
                     .updates = counters.updates,
                     .loss_scale = counters.loss_scale,
                     .clean_steps = counters.clean_steps,
                     .overflows = counters.overflows,
                     .tensors = models::SavedTensors(model_)};
  work_->data_position = std::move(data_position);
  for (auto& [stretch, view] : StretchesOf(model_, optimizer_.OwnState())) {
    work_->stretches.push_back(std::move(stretch));
    AddTo(work_->values, view);
  }
  // No signal interrupts the thread, and a limit on the size of files is an
  // error there instead of a SIGXFSZ.
  const BlockedSignals blocked;
  written_ = std::async(std::launch::async, &BackgroundWriter::Write, this,
                        std::ref(*work_));
}

void BackgroundWriter::BeforeUpdate() {
  if (work_ == nullptr) return;
  // A GPU's state has been copied to the host anyway.
  const bool waits = plan_.waits_for_disk && !job_.device().is_gpu();
  if (waits ||
      written_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    Finish();
  } else {
    work_->values.Detach();
  }
}

fs::path BackgroundWriter::Finish() {
  if (!written_.valid()) return {};
  fs::path folder = written_.get();
  work_.reset();
  return folder;
}

// Returns a manifest of these files alone.
std::string BackgroundWriter::WriteOwnFiles(Work& work,
                                            const fs::path& folder) const {
  Manifest own;
  own.ranks.push_back(
      {WriteShard(folder / ShardName(job_.rank()), work.stretches, work.values),
       work.data_position});
  if (!job_.leads()) return own.Text();
  plan_.describe_model(folder);
  std::error_code error;
  for (const std::string& name : NamesIn(folder, error)) {
    // The hidden files are shards that are still being written.
    if (name.starts_with('.') || IsShardName(name)) continue;
    own.model_files.push_back(FileSum::Of(folder / name));
  }
  if (error) throw std::system_error(error, "cannot list " + folder.string());
  return own.Text();
}

fs::path BackgroundWriter::Write(Work& work) const {
  Manifest& manifest = work.manifest;
  Draft draft(plan_.folder, plan_.run.name, manifest.step, attempt_);
  const auto together = [&](absl::FunctionRef<std::string()> part) {
    Outcome outcome = OnEveryRank(job_, part);
    if (!outcome.failure) return std::move(outcome.results);
    // The job ends with the first rank to throw, so all wait until it is tidy.
    OnEveryRank(job_, [&] {
      draft.Discard();
      return std::string();
    });
    throw std::runtime_error(absl::StrCat("cannot save the checkpoint ",
                                          draft.destination().string(), ": ",
                                          *outcome.failure));
  };

  const std::vector<std::string> shares = together([&] {
    draft.Make();
    return WriteOwnFiles(work, draft.path());
  });
  together([&] {
    for (const std::string& text : shares) {
      Manifest share = Manifest::Parse(text, "a rank's list of files");
      if (manifest.ranks.empty()) manifest.model_files = share.model_files;
      manifest.ranks.push_back(std::move(share.ranks.front()));
    }
    draft.Publish(manifest.Text());
    return std::string();
  });
  // Only now is it whole on every host.
  const Outcome pruned = OnEveryRank(job_, [&] {
    if (draft.is_keeper()) {
      Prune(plan_.folder, plan_.run, manifest.step, plan_.keep);
    }
    return std::string();
  });
  if (pruned.failure) job_.Say("an old checkpoint stays: " + *pruned.failure);
  if (plan_.note_saved) plan_.note_saved(manifest.step);
  return draft.destination();
}

}  // namespace

std::unique_ptr<CheckpointWriter> CheckpointWriter::Make(
    const Job& job, CheckpointPlan plan, const models::Model& model,
    const UnitOptimizer& optimizer) {
  if (plan.run.name.find('/') != std::string::npos) {
    throw models::InputError("the run's name, " + plan.run.name +
                             ", names its checkpoints, and so can hold no /");
  }
  return std::make_unique<BackgroundWriter>(job, std::move(plan), model,
                                            optimizer);
}

}  // namespace halay::worker
