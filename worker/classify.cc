// halay-worker classify: everything is checked, then trained, then written.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "models/model.h"
#include "models/weights.h"
#include "worker/classification_task.h"
#include "worker/commands.h"
#include "worker/elastic/attempts.h"
#include "worker/elastic/group_options.h"
#include "worker/labelled_data.h"
#include "worker/model_source.h"
#include "worker/training_run.h"

namespace halay::worker {
namespace {

// A stored classifier is kept if its outputs mean the same, or were never
// given names.
bool SameClasses(const std::vector<std::string>& stored,
                 const std::vector<std::string>& wanted) {
  return stored == wanted ||
         (stored.size() == wanted.size() && stored.front() == "LABEL_0");
}

std::unique_ptr<models::Model> NewModel(
    const Job& job, const ModelSource& source,
    const std::vector<std::string>& labels) {
  models::ModelConfig config = source.config;
  config.labels = labels;
  return job.device().NewModel(config, models::Head::kClassifier);
}

// What does not depend on the group, and so is read once.
struct Inputs {
  Inputs(const Job& job, const Options& options)
      : source(ModelSource::Open(job, options)),
        data(LoadLabelledData(job, options, source)) {
    const std::vector<std::string>& labels = data.labels;
    const auto model = NewModel(job, source, labels);
    job.Say(
        absl::StrCat("labels: ", absl::StrJoin(labels, ", "),
                     labels.size() == 2 ? "; F1 is that of " + labels[1] : ""));
    if (source.weights && !SameClasses(source.weights->labels(), labels)) {
      source.weights->DropClassifier();
    }
    source.CheckWeights(job, *model);
  }

  ModelSource source;
  LabelledData data;
  std::vector<Setting> facts;  // Of the training rows, once they are known.
};

}  // namespace

void Classify(Job& job, const Options& options) {
  std::optional<Inputs> inputs;
  RunToTheEnd(job, [&](Carryover& kept) {
    Options settled = options;
    settled.training = ForGroup(job, options.training);
    TrainingRun run(job, settled, kept);
    if (!inputs) inputs.emplace(job, options);
    auto& [source, data, facts] = *inputs;
    const auto model = NewModel(job, source, data.labels);
    ClassificationTask task(job, settled, data, *model);
    if (!data.train) {
      run.Evaluate(source, *model, task);
      return;
    }
    if (facts.empty()) {
      facts = task.DescribeRows();
      facts.push_back({"the set of labels", absl::StrJoin(data.labels, ", ")});
    }
    run.DescribeData(facts);
    run.Train(source, *model, task);
  });
}

}  // namespace halay::worker
