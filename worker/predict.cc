// halay-worker predict: the ranks share the rows, and rank 0 writes them out in
// their order.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "models/files/file_io.h"
#include "models/input_error.h"
#include "models/model.h"
#include "runtime/launch_contract.h"
#include "runtime/torch/collectives.h"
#include "worker/commands.h"
#include "worker/elastic/attempts.h"
#include "worker/inference.h"
#include "worker/model_source.h"
#include "worker/output_dir.h"
#include "worker/prediction_table.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;
using models::InputError;

// Empty for standard output.
fs::path OutputFile(const Options& options) {
  if (!options.output_file.empty()) return options.output_file;
  if (!options.output_dir.empty()) {
    return fs::path(options.output_dir) / "predictions.tsv";
  }
  if (std::getenv(kRankVariable) != nullptr) {
    throw InputError(
        "give --output_file; the launcher would tag each line of a table on "
        "standard output");
  }
  return {};
}

void PrepareOutputFile(const fs::path& file, const fs::path& input) {
  std::error_code absent;
  if (fs::equivalent(file, input, absent)) {
    throw InputError(absl::StrCat(
        file.string(), " is the input; choose another --output_file"));
  }
  if (fs::exists(file, absent) && !fs::is_regular_file(file)) {
    throw InputError(absl::StrCat(
        file.string(),
        " is not an ordinary file; omit --output_file for standard output"));
  }
  PrepareFolder(fs::absolute(file).parent_path());
}

std::unique_ptr<models::Model> LoadClassifier(const Device& device,
                                              const ModelSource& source) {
  models::ModelConfig config = source.config;
  config.labels = source.TrainedLabels();
  std::unique_ptr<models::Model> model = device.NewModel(
      config, models::Head::kClassifier, models::Model::Values::kAllocated);
  if (const std::vector<std::string> missing = source.weights->Check(*model);
      !missing.empty()) {
    throw InputError(absl::StrCat(source.name, ": the weights lack ",
                                  absl::StrJoin(missing, ", ")));
  }
  source.weights->Load(*model, /*seed=*/0);
  return model;
}

void LabelFile(const Job& job, const Options& options) {
  const fs::path file = OutputFile(options);
  const TableFormat format = FormatOf(file);
  if (job.leads() && !file.empty()) PrepareOutputFile(file, options.input_file);
  const ModelSource source = ModelSource::Open(job, options);
  const std::unique_ptr<models::Model> model =
      LoadClassifier(job.device(), source);

  Examples examples = source.NewExamples();
  std::vector<TextRow> rows;
  const TableInfo info = ReadTextRows(
      options.input_file,
      {.text_columns = options.columns.text_columns, .labelled = false},
      [&](TextRow row) {
        examples.Add(row);
        if (job.leads()) rows.push_back(std::move(row));
      });
  source.CheckFits(examples);
  for (const std::string& note : info.notes) job.Say(note);
  job.Say(absl::StrCat(options.input_file, ": ", examples.Describe()));

  // A class and a score a row. Other ranks' rows stay zero, so a sum merges.
  std::vector<double> verdicts(2 * examples.size());
  JudgeOwnRows(job, *model, examples,
               Evaluation(job, options.eval_batch_size, /*optimizer=*/nullptr),
               "predicting", [&](const Judgement& judgement) {
                 const auto [row, best, log_probabilities] = judgement;
                 verdicts[2 * row] = static_cast<double>(best);
                 verdicts[(2 * row) + 1] = std::exp(log_probabilities[best]);
               });
  SumOverRanks(job.session(), "predictions", verdicts);
  if (!std::ranges::all_of(verdicts,
                           [](double x) { return std::isfinite(x); })) {
    throw InputError(source.name + " gives scores that are not finite");
  }
  if (!job.leads()) return;

  PredictionTable table(format, info.text_columns);
  for (size_t i = 0; i < rows.size(); ++i) {
    table.Add(rows[i],
              model->config().labels[static_cast<size_t>(verdicts[2 * i])],
              static_cast<float>(verdicts[(2 * i) + 1]));
  }
  if (!file.empty()) {
    models::WriteFile(file, table.text());
    job.Say("wrote " + file.string());
  } else if (!(std::cout << table.text() << std::flush)) {
    throw std::runtime_error("cannot write to standard output");
  }
}

}  // namespace

void Predict(Job& job, const Options& options) {
  RunToTheEnd(job, [&](Carryover& /*kept*/) { LabelFile(job, options); });
}

}  // namespace halay::worker
