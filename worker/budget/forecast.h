#ifndef HALAY_WORKER_BUDGET_FORECAST_H_
#define HALAY_WORKER_BUDGET_FORECAST_H_

#include <cstdint>
#include <map>
#include <memory>

#include "models/activation_memory.h"
#include "models/model.h"
#include "worker/budget/memory_rows.h"
#include "worker/budget/plan_choice.h"
#include "worker/device.h"
#include "worker/options.h"
#include "worker/task.h"

namespace halay::worker {

// Typical, and not derived. It varies with the GPU and the driver.
inline constexpr int64_t kCudaContext = 700 * kMebibyte;

// Predicts a rank's peak under any plan, and allocates none of it. Given the
// same basis, all ranks predict the same.
class Forecast {
 public:
  struct Basis {
    int ranks = 1;
    bool trains = true;
    int64_t held = 0;  // By the program and its data, on the host.
  };

  // The arguments must outlive it.
  Forecast(const Device& device, const Options& options,
           const models::Model& model, const Task& task, Basis basis);

  MemoryRows RowsOf(const MemoryPlan& plan);

  const TrainingShapes& TrainingShapesOf(int micro_batches);

 private:
  void AddState(const models::Model& model, const MemoryPlan& plan,
                MemoryRows& rows) const;
  int64_t ActivationsOf(const MemoryPlan& plan);

  const Device& device_;
  const Options& options_;
  const models::Model& model_;
  const Task& task_;
  Basis basis_;
  std::unique_ptr<models::Model> squad_copy_;  // If pretraining makes one.
  // Finding them deals out every step's rows.
  std::map<int, TrainingShapes> training_shapes_;
  std::map<int64_t, int64_t> evaluation_bytes_;  // By batch size.
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_BUDGET_FORECAST_H_
