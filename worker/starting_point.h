// Which run a job is, and where it goes on: at its start, from a checkpoint, or
// from the memory of the last group of ranks.

#ifndef HALAY_WORKER_STARTING_POINT_H_
#define HALAY_WORKER_STARTING_POINT_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "worker/checkpoint/checkpoint.h"
#include "worker/elastic/carryover.h"
#include "worker/elastic/hand_over.h"
#include "worker/job.h"
#include "worker/options.h"

namespace halay::worker {

// All ranks make the same calls.
class StartingPoint {
 public:
  // A new run's, until Find. The arguments must outlive it.
  StartingPoint(const Job& job, const Options& options, Carryover& kept);

  void Find();
  // Checks the data against the run's, and returns where to go on in it.
  DataPlace DescribeData(const std::vector<Setting>& facts);
  void RecordPlan(const Setting& plan);
  void RecordHubTokenizer(const std::string& name) {
    identity_.hub_tokenizer = name;
  }
  // Makes the carryover that of this point, on every rank.
  void TakeUpProgress();
  void ForgetCheckpoint() { resumed_.reset(); }

  const RunIdentity& identity() const { return identity_; }
  // Null unless it goes on from a checkpoint.
  const Checkpoint* resumed() const { return resumed_ ? &*resumed_ : nullptr; }
  bool from_memory() const { return meeting_.progress.has_value(); }
  // An earlier group of this job may have left files unfinished.
  bool interrupted() const { return meeting_.interrupted; }
  int64_t StepsDone() const;
  // The resumed one, or the run's newest if it goes on from memory.
  std::optional<std::filesystem::path> LatestCheckpoint() const;

 private:
  // For people: why `other` is not this run. Empty if it is.
  std::vector<std::string> Unlikeness(const RunIdentity& other) const;
  bool IsOwn(const RunIdentity& other) const;
  std::optional<Checkpoint> FindNewestOwn() const;
  std::optional<Checkpoint> OpenGivenCheckpoint() const;
  void FindResumed();
  void NameRun();
  void SayChanges(const std::vector<Setting>& now) const;
  DataPlace DescribeResumedData(const std::vector<Setting>& facts) const;

  const Job& job_;
  const Options& options_;
  Carryover& kept_;
  Meeting meeting_;
  DataPlace data_place_;
  RunIdentity identity_;
  std::optional<Checkpoint> resumed_;
  bool found_by_resume_ = false;  // And not named by --checkpoint_path.
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_STARTING_POINT_H_
