// What all training commands do around the loop: folders, the first weights,
// reports and the saved model.

#ifndef HALAY_WORKER_TRAINING_RUN_H_
#define HALAY_WORKER_TRAINING_RUN_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "models/model.h"
#include "worker/elastic/carryover.h"
#include "worker/job.h"
#include "worker/model_source.h"
#include "worker/options.h"
#include "worker/report/reporter.h"
#include "worker/run_places.h"
#include "worker/starting_point.h"
#include "worker/task.h"

namespace halay::worker {

class MemoryPlanner;

// All ranks make the same calls. They throw models::InputError, CollectiveError
// and std::system_error.
class TrainingRun {
 public:
  // Comes before anything slow: checks the folders, and finds the checkpoint to
  // resume. The arguments must outlive it.
  TrainingRun(const Job& job, const Options& options, Carryover& kept);

  // The one that training goes on from, or the run's newest if it goes on from
  // memory. No collective.
  std::optional<std::filesystem::path> LatestCheckpoint() const {
    return start_.LatestCheckpoint();
  }

  // Says what the training data is, such as its number of rows. Returns where
  // to go on in it. Must come before Train.
  DataPlace DescribeData(const std::vector<Setting>& facts) {
    return start_.DescribeData(facts);
  }

  // Fills `model` from `source` or the checkpoint, trains it, and writes
  // everything. A dry run only prints what that would need.
  void Train(const ModelSource& source, models::Model& model, Task& task);

  // Fills `model` from `source`, evaluates it, and writes the results.
  void Evaluate(const ModelSource& source, models::Model& model, Task& task);

 private:
  void ClearLeftovers() const;
  std::unique_ptr<Reporter> OpenReports(const MemoryPlanner& planner,
                                        int64_t kept_steps);
  void FillWeights(const ModelSource& source, const models::Model& model,
                   UnitOptimizer& optimizer) const;
  void WithinMemory(const models::Model& model, const Task& task, bool trains,
                    absl::FunctionRef<void(const MemoryPlanner&)> run) const;
  void TrainAsPlanned(const ModelSource& source, models::Model& model,
                      Task& task, const MemoryPlanner& planner);
  void EvaluateAsPlanned(const ModelSource& source, models::Model& model,
                         Task& task, const MemoryPlanner& planner);
  void Complete(RunSummary& summary, const models::Model& model,
                UnitOptimizer& optimizer, const RankUsage& usage) const;

  const Job& job_;
  const Options& options_;
  Carryover& kept_;
  StartingPoint start_;
  RunPlaces places_;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_TRAINING_RUN_H_
