// The flags of `classify` and `predict`.

#include <string>
#include <string_view>

#include "absl/strings/str_split.h"
#include "worker/cli/command_flags.h"

namespace halay::worker {
namespace {

void AddTextFlags(Flags& flags, Options& options) {
  flags.Text("--model_name,--checkpoint_path", options.model_name,
             "A model folder, a checkpoint, or a name on the Hugging Face hub "
             "(required)");
  AddTokenizerFlag(flags, options);
  Flag& columns =
      flags.Texts("--text_columns", options.columns.text_columns,
                  "The one or two columns of text, by name or by number from "
                  "1; found by their usual names if omitted");
  columns.take = [take = columns.take](const std::string& text) {
    for (const std::string_view name :
         absl::StrSplit(text, ',', absl::SkipEmpty())) {
      take(std::string(name));
    }
  };
  flags.Whole("--max_seq_length", options.max_seq_length, {.least = 3},
              "Cut texts to this many tokens; the model's limit if omitted");
}

}  // namespace

void DeclareClassify(Flags& flags, Options& options) {
  AddTextFlags(flags, options);
  flags.Text("--train_file", options.train_file,
             "TSV, CSV, JSON Lines or Parquet; omit to evaluate only");
  flags.Text("--eval_file", options.eval_file, "Evaluated after each epoch");
  flags.Text("--dataset", options.dataset,
             "A data set on the hub, in place of the files");
  flags.Text("--dataset_config", options.dataset_config,
             "Its configuration, such as mrpc");
  flags.Text("--label_column", options.columns.label_column,
             "The column of labels, by name or by number from 1; found by its "
             "usual names if omitted");
  TrainingOptions& training = options.training;
  flags.Under(Section::kSteps);
  flags.Whole("--epochs", training.epochs, {0, kLargestBatch},
              "Passes over the training rows");
  flags.Whole("--train_batch_size", training.batch_size, {1, kLargestBatch},
              "Rows a rank and micro-batch");
  flags.Under(Section::kOptimizer);
  flags.Real("--learning_rate", training.learning_rate, RealRange::kNotNegative,
             "The peak rate");
  AddDeviceFlags(flags, options);
  AddTrainingFlags(flags, options);
}

void CheckClassify(Options& options) {
  Require(!options.model_name.empty(), "--model_name is required");
  Require(!options.train_file.empty() || !options.eval_file.empty() ||
              !options.dataset.empty(),
          "give --train_file, --eval_file or --dataset");
  Require(options.train_file.empty() || options.dataset.empty(),
          "--train_file excludes --dataset");
  Require(options.dataset_config.empty() || !options.dataset.empty(),
          "--dataset_config requires --dataset");
  Require(!options.output_dir.empty() || options.memory.dry_run,
          "--output_dir is required");
  CheckTraining(options);
}

void DeclarePredict(Flags& flags, Options& options) {
  AddTextFlags(flags, options);
  flags.Text("--input_file", options.input_file,
             "TSV, CSV, JSON Lines, Parquet, or one text a line (required)");
  flags.Text("--output_file", options.output_file,
             "A .tsv, .csv or .jsonl file; if omitted, predictions.tsv in "
             "--output_dir, or else standard output");
  AddDeviceFlags(flags, options);
}

void CheckPredict(Options& options) {
  Require(!options.model_name.empty(), "--model_name is required");
  Require(!options.input_file.empty(), "--input_file is required");
}

}  // namespace halay::worker
