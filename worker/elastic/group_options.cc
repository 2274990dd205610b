#include "worker/elastic/group_options.h"

#include <cstdint>

#include "models/input_error.h"
#include "runtime/rounding.h"

namespace halay::worker {

void FitToElasticJob(Options& options) {
  TrainingOptions& training = options.training;
  if (training.clipping == Clipping::kLocal) {
    throw models::InputError(
        "--clip local gives another result on another number of ranks; an "
        "elastic job needs --clip global");
  }
  // Offloading is for split state only, and so asks for that.
  if (!options.memory.stage_is_chosen && training.offload == Offload::kNone) {
    training.zero_stage = 0;
    options.memory.stage_is_chosen = true;  // So no budget raises it.
    for (Setting& flag : options.flags) {
      if (flag.name == "zero_stage") flag.value = "0";
    }
  }
  training.atomic_steps = training.zero_stage == 0;
}

TrainingOptions ForGroup(const Job& job, TrainingOptions training) {
  if (job.size() == job.full_size()) return training;
  const int64_t rows = training.GlobalBatch(job.full_size());
  const int64_t share = DivideUp(rows, job.size());
  const int64_t largest =
      DivideUp(rows, int64_t{training.micro_batches} * job.full_size());
  training.global_batch_size = rows;
  training.micro_batches = static_cast<int>(DivideUp(share, largest));
  training.batch_size = DivideUp(share, training.micro_batches);
  return training;
}

}  // namespace halay::worker
