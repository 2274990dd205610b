// halay-worker pretrain: everything is checked, then trained, then written.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "models/model.h"
#include "worker/commands.h"
#include "worker/elastic/attempts.h"
#include "worker/elastic/group_options.h"
#include "worker/pretrain/pretraining_source.h"
#include "worker/pretrain/pretraining_task.h"
#include "worker/run_places.h"
#include "worker/seed_streams.h"
#include "worker/training_run.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;

constexpr int kUsualLength = 512;

// What tells this corpus from another, wherever it is mounted.
std::vector<Setting> DescribeCorpus(const std::vector<fs::path>& files) {
  uintmax_t bytes = 0;
  for (const fs::path& file : files) bytes += fs::file_size(file);
  return {{"the number of training files", absl::StrCat(files.size())},
          {"their size in bytes", absl::StrCat(bytes)}};
}

// ALBERT's ids all lie within BERT's vocabulary, so nothing else would notice.
void WarnOfAnotherTokenizer(const Job& job, const ModelSource& source,
                            const std::vector<fs::path>& files,
                            const RecordShape& shape) {
  if (!job.leads() || !source.tokenizer) return;
  const int32_t start = source.tokenizer->special_tokens().start;
  for (const PretrainingRecord& record : ReadValidationRecords(
           files, shape, /*count=*/1, /*rank=*/0, /*ranks=*/1)) {
    if (record.ids.front() == start) continue;
    job.Say(absl::StrCat("the records start with the token ",
                         record.ids.front(), ", and this model's [CLS] is ",
                         start, "; were they made with another tokenizer?"));
  }
}

// What does not depend on the group, and so is read once.
struct Inputs {
  ModelSource source;
  std::unique_ptr<SquadProbe> squad;
  // Files that appear later are no part of this run.
  std::vector<fs::path> train_files;
  std::vector<fs::path> validation_files;
};

ModelSource OpenSource(const Job& job, Options options,
                       const TrainingRun& run) {
  // The checkpoint that a run once started from may be gone by now.
  if (!options.checkpoints.path.empty()) {
    if (const std::optional<fs::path> later = run.LatestCheckpoint()) {
      options.checkpoints.path = fs::absolute(*later);
    }
  }
  return OpenPretrainingSource(job, options);
}

PretrainingData OpenData(const Job& job, const Options& options, Inputs& inputs,
                         TrainingRun& run) {
  const ModelSource& source = inputs.source;
  const PretrainOptions& pretrain = options.pretrain;
  const RecordShape shape = {.sequence_length = options.max_seq_length.value_or(
                                 std::min(kUsualLength, source.max_length)),
                             .predictions = pretrain.max_predictions,
                             .vocabulary_size = source.config.vocabulary_size};
  PretrainingData data = {
      .validates = !pretrain.val_dir.empty() &&
                   options.training.validation_frequency != 0,
      .sequence_length = shape.sequence_length};
  const auto list_once = [&](std::vector<fs::path>& files, const auto& folder) {
    if (files.empty()) files = ListRecordFiles(UnderPrefix(options, folder));
    return files;
  };
  if (data.validates) {
    data.validation = ReadValidationRecords(
        list_once(inputs.validation_files, pretrain.val_dir), shape,
        pretrain.validation_batches * options.eval_batch_size, job.rank(),
        job.size());
  }
  if (options.training.squad_frequency > 0) {
    if (!inputs.squad) inputs.squad = SquadProbe::Open(job, options, source);
    data.squad = inputs.squad.get();
  }
  const std::vector<fs::path> files =
      list_once(inputs.train_files, pretrain.train_dir);
  const DataPlace place = run.DescribeData(DescribeCorpus(files));
  data.train = RecordStream::Open(
      {.files = files,
       .shape = shape,
       .global_batch = options.training.GlobalBatch(job.full_size()),
       .seed = OrderKey(options.seed),
       .shuffle = options.training.shuffle,
       .rank = job.rank(),
       .ranks = job.size(),
       .skipped_batches = place.steps_since},
      place.positions);
  WarnOfAnotherTokenizer(job, source, files, shape);
  return data;
}

void DescribeModel(const Job& job, const models::Model& model) {
  int64_t count = 0;
  for (const models::Parameter& parameter : model.parameters()) {
    count += parameter.value.numel();
  }
  const models::ModelConfig& config = model.config();
  job.Say(absl::StrCat(
      "model: ",
      config.architecture == models::Architecture::kAlbert ? "ALBERT" : "BERT",
      ", layers ", config.layers, ", width ", config.hidden_size,
      ", vocabulary ", config.vocabulary_size, ", parameters ", count));
}

}  // namespace

void Pretrain(Job& job, const Options& options) {
  std::optional<Inputs> inputs;
  RunToTheEnd(job, [&](Carryover& kept) {
    Options settled = options;
    settled.training = ForGroup(job, options.training);
    TrainingRun run(job, settled, kept);
    const bool first = !inputs;
    if (first) inputs = Inputs{.source = OpenSource(job, options, run)};
    const ModelSource& source = inputs->source;
    const PretrainingData data = OpenData(job, options, *inputs, run);
    const std::unique_ptr<models::Model> model =
        job.device().NewModel(source.config, models::Head::kPretraining);
    if (first) {
      DescribeModel(job, *model);
      source.CheckWeights(job, *model);
    }
    PretrainingTask task(job, settled, data, *model);
    run.Train(source, *model, task);
  });
}

}  // namespace halay::worker
