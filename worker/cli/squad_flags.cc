#include "worker/cli/command_flags.h"

namespace halay::worker {

void DeclareSquad(Flags& flags, Options& options) {
  SquadOptions& squad = options.squad;
  options.mixed_precision = MixedPrecision::kAuto;
  options.training.max_gradient_norm = 1;
  flags.Text("--model_name,--checkpoint_path", options.model_name,
             "A model folder, a checkpoint, or a name on the Hugging Face hub "
             "(required)");
  AddTokenizerFlag(flags, options);
  flags.Text("--train_file", options.train_file,
             "SQuAD's JSON, or JSON Lines. With neither file, both come from "
             "squad_data under --filesystem_prefix");
  flags.Text("--eval_file", options.eval_file, "Evaluated at the end");
  AddPrefixFlag(flags, options);
  AddSquadVersionFlags(flags, options);
  flags.Whole("--max_seq_length", options.max_seq_length, {.least = 5},
              "Tokens a window; 384 if omitted");
  flags.Whole("--doc_stride", squad.doc_stride, {.least = 1},
              "Tokens from one window's start to the next one's");
  flags.Whole("--max_query_length", squad.max_query_length, {.least = 1},
              "Cut questions to this many tokens");
  flags.Whole("--n_best_size", squad.n_best_size, {.least = 1},
              "Starts and ends to try in each window");
  flags.Whole("--max_answer_length", squad.max_answer_length, {.least = 1},
              "The longest answer, in tokens");
  flags.Real("--null_score_diff_threshold", squad.null_score_diff_threshold,
             RealRange::kAny, "By how much no answer must beat the best span");
  flags.Under(Section::kSteps);
  flags.Whole("--epochs", squad.epochs, {0, kLargestBatch},
              "Passes over the windows, in place of the version's steps");
  flags.Whole("--train_batch_size,--per_gpu_batch_size", squad.batch_size,
              {1, kLargestBatch},
              "Windows a rank and micro-batch; 48 a step in all if omitted");
  flags.Under(Section::kOptimizer);
  flags.Real(
      "--learning_rate", squad.learning_rate, RealRange::kNotNegative,
      "The peak rate; if omitted, 3e-5 for squadv2 and 5e-5 for squadv1");
  AddDeviceFlags(flags, options);
  AddTrainingFlags(flags, options);
}

void CheckSquad(Options& options) {
  Require(!options.model_name.empty(), "--model_name is required");
  Require(!options.output_dir.empty() || options.memory.dry_run,
          "--output_dir is required");
  CheckTraining(options);
  SettlePrefix(options);
  if (!options.training.validation_frequency) {
    options.training.validation_frequency = kLargestCount;  // Only at the end.
  }
}

}  // namespace halay::worker
