#include "worker/squad/recipe.h"

#include <algorithm>
#include <cstdint>

#include "runtime/rounding.h"

namespace halay::worker {
namespace {

struct Length {
  int64_t steps;
  int64_t warmup_steps;
};

constexpr int64_t kGlobalBatch = 48;
constexpr int64_t kLargestMicroBatch = 12;

Length LengthOf(const SquadOptions& squad, SquadVersion version) {
  if (squad.fast) return {.steps = 10, .warmup_steps = 5};
  if (version == SquadVersion::kV1) return {.steps = 3649, .warmup_steps = 365};
  return {.steps = 8144, .warmup_steps = 814};
}

}  // namespace

TrainingOptions WithRecipe(TrainingOptions training, const SquadOptions& squad,
                           SquadVersion version, int ranks) {
  training.learning_rate =
      squad.learning_rate.value_or(version == SquadVersion::kV1 ? 5e-5 : 3e-5);

  if (squad.epochs) {
    training.epochs = *squad.epochs;
  } else if (!training.max_steps) {
    const Length length = LengthOf(squad, version);
    training.max_steps = length.steps;
    if (!training.warmup_steps && !training.warmup_ratio) {
      training.warmup_steps = length.warmup_steps;
    }
  }

  if (squad.batch_size) {
    training.batch_size = *squad.batch_size;
  } else {
    const int64_t share = DivideUp(kGlobalBatch, ranks);
    training.global_batch_size = kGlobalBatch;
    training.micro_batches =
        std::max(training.micro_batches,
                 static_cast<int>(DivideUp(share, kLargestMicroBatch)));
    training.batch_size = DivideUp(share, training.micro_batches);
  }
  return training;
}

}  // namespace halay::worker
