// The flags and defaults of the Horovod script that `pretrain` replaces.

#include <cstdint>
#include <string>

#include "models/input_error.h"
#include "worker/cli/command_flags.h"

namespace halay::worker {
namespace {

using models::ModelSize;

constexpr int64_t kWarmUpSteps = 3125;

void SetDefaults(Options& options) {
  options.mixed_precision = MixedPrecision::kAuto;
  options.eval_batch_size = 0;  // That of training, unless a flag says.
  TrainingOptions& training = options.training;
  training.max_steps = 125'000;
  training.batch_size = 32;
  training.optimizer = OptimizerKind::kLamb;
  training.learning_rate = 0.00176;
  training.end_learning_rate = 3e-5;
  training.weight_decay = 0.01;
  training.epsilon = 1e-6;
  training.max_gradient_norm = 1;
  training.validation_frequency = 2000;
  training.checkpoint_frequency = 5000;
}

void AddModelFlags(Flags& flags, Options& options) {
  PretrainOptions& pretrain = options.pretrain;
  AddModelTypeFlag(flags, options);
  flags.Choice<ModelSize>("--model_size", pretrain.model_size,
                          {{"tiny", ModelSize::kTiny},
                           {"small", ModelSize::kSmall},
                           {"base", ModelSize::kBase},
                           {"large", ModelSize::kLarge}},
                          "The shape of a built-in model");
  flags.Text("--model_name", options.model_name,
             "In place of type and size: a model folder, or a name on the hub");
  AddTokenizerFlag(flags, options);
  flags.Choice<LoadFrom>(
      "--load_from", pretrain.load_from,
      {{"scratch", LoadFrom::kScratch},
       {"checkpoint", LoadFrom::kCheckpoint},
       {"huggingface", LoadFrom::kHub}},
      "The first weights; if omitted, those of --checkpoint_path or "
      "--model_name, and else scratch");
  flags.Text("--checkpoint_path", options.checkpoints.path,
             "The checkpoint to start from");
  flags.Boolean("--load_optimizer_state",
                options.checkpoints.load_optimizer_state,
                "On if omitted; false takes its weights alone, and restarts "
                "schedule and data");
  flags.Boolean("--pre_layer_norm", pretrain.pre_layer_norm,
                "Normalise before each branch; only Halay reads such a model");
  flags.Real("--hidden_dropout_prob", pretrain.hidden_dropout,
             RealRange::kBelowOne, "The dropout rate of the hidden states");
  flags.Real("--attention_probs_dropout_prob", pretrain.attention_dropout,
             RealRange::kBelowOne, "The dropout rate of the attention scores");
}

void AddDataFlags(Flags& flags, Options& options) {
  PretrainOptions& pretrain = options.pretrain;
  AddPrefixFlag(flags, options);
  flags.Text("--train_dir", pretrain.train_dir,
             "A folder of TFRecord files, or one file (required)");
  flags.Text("--val_dir", pretrain.val_dir, "The same, to validate on");
  flags.Whole("--validation_batches", pretrain.validation_batches, {.least = 1},
              "Batches of each validation, over all ranks");
  flags.Whole("--max_seq_length", options.max_seq_length, {.least = 3},
              "That of the records; 512 if omitted");
  flags.Whole("--max_predictions_per_seq", pretrain.max_predictions,
              {1, kLargestBatch}, "That of the records");
  flags.Boolean("--skip_mlm", pretrain.skip_mlm, "Leave out the masked LM");
  flags.Boolean("--skip_sop", pretrain.skip_sop, "Leave out sentence order");
  flags.Under(Section::kRun);
  flags.Text("--log_dir", pretrain.log_dir,
             "Receives the log and TensorBoard's events; if omitted, "
             "--output_dir, or else logs/default");
  // A launcher that passes its empty default through a shell loses the value.
  flags.Text("--name", pretrain.name, "Ends the name made up for the run")
      .arity = Flag::Arity::kOptional;
}

void AddSquadFlags(Flags& flags, Options& options) {
  flags.Under(Section::kSquad);
  flags.Whole("--squad_frequency", options.training.squad_frequency, {},
              "Steps between fine-tunings of a copy on SQuAD; 0 for none");
  AddSquadVersionFlags(flags, options);
  flags.Text("--squad_train_file", options.squad.train_file,
             "If omitted, in squad_data under --filesystem_prefix");
  flags.Text("--squad_eval_file", options.squad.eval_file, "Likewise");
  flags.Add({.names = "--dummy_eval",
             .take =
                 [](const std::string& text) {
                   if (!ParseBoolean(text)) return;
                   throw models::InputError(
                       "Halay reports no made-up scores; use --fast_squad, or "
                       "--squad_frequency 0");
                 },
             .show = [] { return ""; },
             .arity = Flag::Arity::kOptional,
             .hidden = true});
}

void SettleFirstWeights(Options& options) {
  const bool has_path = !options.checkpoints.path.empty();
  const bool has_model = !options.model_name.empty();
  Require(!has_path || !has_model, "--checkpoint_path excludes --model_name");
  const LoadFrom implied = has_model ? LoadFrom::kHub : LoadFrom::kScratch;
  const LoadFrom from = options.pretrain.load_from.value_or(
      has_path ? LoadFrom::kCheckpoint : implied);
  Require(has_path || from != LoadFrom::kCheckpoint,
          "--load_from checkpoint requires --checkpoint_path");
  Require(!has_path || from == LoadFrom::kCheckpoint,
          "--checkpoint_path requires --load_from checkpoint");
  Require(!has_path || !options.random_init,
          "--checkpoint_path excludes --random_init");
  options.pretrain.load_from = from;
  if (from == LoadFrom::kScratch) options.random_init = true;
}

}  // namespace

void DeclarePretrain(Flags& flags, Options& options) {
  SetDefaults(options);
  TrainingOptions& training = options.training;
  AddModelFlags(flags, options);
  AddDataFlags(flags, options);
  flags.Under(Section::kSteps);
  flags.Whole("--per_gpu_batch_size,--train_batch_size", training.batch_size,
              {1, kLargestBatch}, "Records a rank and micro-batch");
  flags.Under(Section::kOptimizer);
  flags.Real("--learning_rate", training.learning_rate, RealRange::kNotNegative,
             "The peak rate");
  flags.Choice<Clipping>(
      "--clip", training.clipping,
      {{"global", Clipping::kGlobal}, {"local", Clipping::kLocal}},
      "Clip the whole batch's gradient, or each rank's sum over micro-batches");
  AddDeviceFlags(flags, options);
  AddTrainingFlags(flags, options);
  AddSquadFlags(flags, options);
  flags.Ignored("--evaluate_frequency,--electra_tie_weights,--model_dir");
}

void CheckPretrain(Options& options) {
  const PretrainOptions& pretrain = options.pretrain;
  TrainingOptions& training = options.training;
  Require(!pretrain.skip_mlm || !pretrain.skip_sop,
          "--skip_mlm and --skip_sop together leave nothing to learn");
  Require(!pretrain.train_dir.empty(), "--train_dir is required");
  CheckTraining(options);
  SettleFirstWeights(options);
  SettlePrefix(options);
  if (!training.warmup_steps && !training.warmup_ratio) {
    training.warmup_steps = kWarmUpSteps;
  }
  if (options.eval_batch_size == 0) {
    options.eval_batch_size = training.batch_size;
  }
}

}  // namespace halay::worker
