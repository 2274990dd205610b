// halay-worker squad: everything is checked, then trained, then written.

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "models/input_error.h"
#include "models/model.h"
#include "worker/commands.h"
#include "worker/elastic/attempts.h"
#include "worker/elastic/group_options.h"
#include "worker/model_source.h"
#include "worker/run_places.h"
#include "worker/squad/prediction_files.h"
#include "worker/squad/recipe.h"
#include "worker/squad/squad_data.h"
#include "worker/squad/squad_task.h"
#include "worker/training_run.h"

namespace halay::worker {
namespace {

// Pretraining names its checkpoints from --filesystem_prefix.
std::string FindModel(const Options& options) {
  const std::filesystem::path shared = UnderPrefix(options, options.model_name);
  std::error_code absent;
  return std::filesystem::exists(shared, absent) ? shared.string()
                                                 : options.model_name;
}

ModelSource OpenSource(const Job& job, const Options& options) {
  ModelSource source = ModelSource::Open(job, options);
  if (!options.max_seq_length) {
    source.max_length = std::min(source.max_length, kSquadLength);
  }
  return source;
}

// What does not depend on the group, and so is read once.
struct Inputs {
  Inputs(const Job& job, const Options& options)
      : source(OpenSource(job, options)),
        data(SquadData::Load(job, options, source, source.max_length)) {
    if (!data.train && source.weights && !source.weights->has_span_head()) {
      throw models::InputError(absl::StrCat(
          source.name,
          " was not trained to answer questions; give a --train_file too"));
    }
    source.CheckWeights(
        job, *job.device().NewModel(source.config, models::Head::kSpan));
  }

  ModelSource source;
  SquadData data;
  std::vector<Setting> facts;  // Of the training rows, once they are known.
};

}  // namespace

void Squad(Job& job, const Options& options) {
  std::optional<Inputs> inputs;
  RunToTheEnd(job, [&](Carryover& kept) {
    // The recipe goes in, once the files have told it.
    Options settled = options;
    settled.model_name = FindModel(options);
    TrainingRun run(job, settled, kept);
    if (!inputs) inputs.emplace(job, settled);
    auto& [source, data, facts] = *inputs;
    settled.training =
        ForGroup(job, WithRecipe(settled.training, settled.squad, data.version,
                                 options.Ranks(job.full_size())));

    const std::unique_ptr<models::Model> model =
        job.device().NewModel(source.config, models::Head::kSpan);
    SquadTask task(job, settled, data, *model);
    if (data.train) {
      if (facts.empty()) facts = task.DescribeRows();
      run.DescribeData(facts);
      run.Train(source, *model, task);
    } else {
      run.Evaluate(source, *model, task);
    }
    if (job.leads() && !task.predictions().empty()) {
      WritePredictions(data.eval->file, task.predictions(), data.version,
                       settled.output_dir);
    }
  });
}

}  // namespace halay::worker
