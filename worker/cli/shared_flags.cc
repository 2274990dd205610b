// The groups of flags that several commands have.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "models/input_error.h"
#include "worker/cli/command_flags.h"

namespace halay::worker {
namespace {

constexpr int64_t kLargestSeed = (int64_t{1} << 53) - 1;  // Exact as a double.

// Where SageMaker and EKS jobs usually mount their shared file system.
constexpr const char* kUsualPrefix = "/fsx";

HalfAttention ParseHalfAttention(const std::string& text) {
  if (text == "fp16") return HalfAttention::kFloat16;
  bool on = true;
  if (!text.empty() && !absl::SimpleAtob(text, &on)) {
    RefuseValue(text, "true, false or fp16");
  }
  return on ? HalfAttention::kOn : HalfAttention::kOff;
}

void AddStepFlags(Flags& flags, TrainingOptions& training) {
  flags.Under(Section::kSteps);
  flags.Whole("--max_steps,--total_steps", training.max_steps, {.least = 1},
              "Train for exactly this many steps");
  flags.Whole("--gradient_accumulation_steps", training.micro_batches,
              {1, 100'000}, "Micro-batches a step");
  flags.Boolean("--shuffle", training.shuffle,
                "On if omitted; false keeps the order of the files");
  flags.Under(Section::kHardware);
  flags.Choice<Compression>(
      "--compression", training.compression,
      {{"none", Compression::kNone},
       {"fp16", Compression::kFloat16},
       {"bf16", Compression::kBFloat16}},
      "What gradients are rounded to between the ranks; if omitted, fp16 for "
      "pretraining on GPUs and otherwise none");
}

void AddMemoryFlags(Flags& flags, Options& options) {
  TrainingOptions& training = options.training;
  MemoryOptions& memory = options.memory;
  flags.Under(Section::kMemory);
  flags.Whole("--zero_stage", training.zero_stage, {0, 3},
              "What is split over the ranks: 0 nothing, 1 the optimizer's "
              "state, 2 also the gradients, 3 also the parameters");
  flags.Boolean("--gradient_checkpointing", training.recomputes,
                "Recompute each layer's activations in the backward pass");
  flags.Choice<Offload>(
      "--offload", training.offload,
      {{"none", Offload::kNone},
       {"optimizer", Offload::kOptimizer},
       {"parameters", Offload::kParameters}},
      "What leaves the GPU for the host: the optimizer's state, or at stage 3 "
      "the parameters too");
  flags.Size("--memory_budget", memory.budget_bytes,
             "Pick micro-batch, recomputation and stage to fit each rank in "
             "this, such as 2GiB; on a GPU, what is free if omitted");
  flags.Boolean("--dry_run", memory.dry_run,
                "Predict each rank's peak of memory, and do not train");
  flags.Whole("--dry_run_ranks", memory.dry_run_ranks, {1, kLargestBatch},
              "Predict it for so many ranks, not for those started");
}

void AddScheduleFlags(Flags& flags, TrainingOptions& training) {
  flags.Under(Section::kOptimizer);
  flags.Choice<RateShape>(
      "--lr_scheduler_type", training.rate_shape,
      {{"linear", RateShape::kLinear}, {"constant", RateShape::kConstant}},
      "The rate after warm-up: falling, or staying");
  flags.Real("--end_learning_rate", training.end_learning_rate,
             RealRange::kNotNegative, "What the rate falls to");
  flags.Real("--learning_rate_decay_power", training.decay_power,
             RealRange::kNotNegative, "1 falls in a straight line");
  flags.Whole("--warmup_steps", training.warmup_steps, {},
              "Steps in which the rate rises from 0; if omitted, 3125 for "
              "pretraining, else a tenth of a linear schedule");
  flags.Real("--warmup_ratio", training.warmup_ratio, RealRange::kUpToOne,
             "The same as a share of all steps");
}

void AddOptimizerFlags(Flags& flags, TrainingOptions& training) {
  flags.Under(Section::kOptimizer);
  flags.Choice<OptimizerKind>(
      "--optimizer", training.optimizer,
      {{"lamb", OptimizerKind::kLamb}, {"adamw", OptimizerKind::kAdamW}},
      "LAMB is Adam with a rate of its own for each tensor");
  flags.Real("--weight_decay", training.weight_decay, RealRange::kNotNegative,
             "Spares biases and layer norms");
  flags.Real("--max_grad_norm", training.max_gradient_norm,
             RealRange::kNotNegative, "Clips the gradient; 0 turns that off");
  flags.Real("--beta_1,--adam_beta1", training.beta1, RealRange::kBelowOne,
             "Decay of the gradient's running mean");
  flags.Real("--beta_2,--adam_beta2", training.beta2, RealRange::kBelowOne,
             "Decay of its running mean square");
  flags.Real("--epsilon,--adam_epsilon", training.epsilon, RealRange::kPositive,
             "Added to the root of that");
  flags.Real("--initial_loss_scale", training.initial_loss_scale,
             RealRange::kPositive, "For fp16; it halves on overflow");
  flags.Whole("--loss_scale_window", training.loss_scale_window, {.least = 1},
              "The scale doubles after so many steps without overflow");
}

void AddRunFlags(Flags& flags, Options& options) {
  TrainingOptions& training = options.training;
  flags.Under(Section::kRun);
  flags.Whole("--log_frequency", training.log_frequency, {},
              "Steps between entries in the log and TensorBoard");
  flags.Whole("--validation_frequency", training.validation_frequency, {},
              options.command == Command::kClassify
                  ? "Steps between evaluations; an epoch if omitted, and 0 "
                    "turns them off"
                  : "Steps between evaluations, beside the one at the end; 0 "
                    "turns all off");
  flags.Whole("--checkpoint_frequency", training.checkpoint_frequency, {},
              "Steps between checkpoints; 0 turns them off");
  flags.Whole(
      "--replica_check_frequency", training.replica_check_frequency, {},
      "Steps between comparisons of the ranks' weights; 0 turns them off");
  flags.Boolean("--log_examples", training.logs_examples,
                "List in metrics.jsonl the examples that each rank trained on");
  flags.Text("--checkpoint_dir", options.checkpoints.folder,
             options.command == Command::kPretrain
                 ? "Receives the checkpoints; if omitted, checkpoints/ in "
                   "--output_dir, or else checkpoints/default"
                 : "In place of checkpoints/ in --output_dir");
  flags.Text("--saved_model_dir", options.saved_model_dir,
             "In place of model/ in --output_dir");
  flags
      .Boolean(
          "--check_flags", options.only_checks,
          "Check the flags and that their files exist, and do nothing else")
      .show = [] { return ""; };
  flags.Whole("--keep_checkpoints", options.checkpoints.keep, {},
              "Keep only so many of this run's newest; 0 keeps all");
  flags.Boolean("--resume", options.checkpoints.resume,
                "Go on from this run's newest whole checkpoint, if it has one");
  flags.Text("--run_name", options.run_name,
             "Names the run's checkpoints and reports");
  flags.Boolean("--wandb", options.wandb,
                "Send flags and metrics to Weights & Biases");
  flags.Text("--wandb_project", options.wandb_project, "Its project");
}

const char* OutputHelp(Command command) {
  switch (command) {
    case Command::kPredict:
      return "Receives predictions.tsv, if there is no --output_file";
    case Command::kPretrain:
      return "Receives the model and the results; without it the run leaves "
             "checkpoints and logs";
    default:
      return "Receives the model and the results (required)";
  }
}

void CheckStage(const TrainingOptions& training) {
  const int stage = training.zero_stage;
  Require(training.clipping != Clipping::kLocal || stage < 2,
          absl::StrCat("--clip local needs a rank's own whole gradient, which "
                       "stage ",
                       stage, " never holds; use --zero_stage 0 or 1"));
  Require(training.offload != Offload::kOptimizer || stage >= 1,
          "--offload optimizer requires --zero_stage 1, 2 or 3");
  Require(training.offload != Offload::kParameters || stage == 3,
          "--offload parameters requires --zero_stage 3");
}

}  // namespace

void Require(bool holds, std::string_view what) {
  if (!holds) throw models::InputError(absl::StrCat(what, "; see --help"));
}

bool IsGiven(const Options& options, std::string_view flag) {
  return std::ranges::count(options.given_flags, flag) > 0;
}

void AddSeedFlag(Flags& flags, Options& options) {
  flags.Whole("--seed", options.seed, {0, kLargestSeed},
              "Decides everything that is random");
}

void AddTokenizerFlag(Flags& flags, Options& options) {
  flags.Text("--tokenizer", options.tokenizer,
             "In place of the model's own: a folder, a vocab.txt, a "
             "spiece.model, a tokenizer.json, or a name on the hub");
}

Flag& AddModelTypeFlag(Flags& flags, Options& options) {
  Flag& flag = flags.Choice<models::Architecture>(
      "--model_type", options.pretrain.model_type,
      {{"albert", models::Architecture::kAlbert},
       {"bert", models::Architecture::kBert}},
      "The kind of a built-in model");
  flag.take = [take = flag.take](const std::string& text) {
    if (absl::AsciiStrToLower(text) == "electra") {
      throw models::InputError(
          "ELECTRA is not supported; Halay trains albert and bert");
    }
    take(text);
  };
  return flag;
}

void AddSquadVersionFlags(Flags& flags, Options& options) {
  flags.Choice<SquadVersion>(
      "--squad_version", options.squad.version,
      {{"squadv1", SquadVersion::kV1}, {"squadv2", SquadVersion::kV2}},
      "If omitted, that of the files given, and else squadv2");
  flags.Boolean("--fast_squad", options.squad.fast,
                "Fine-tune on SQuAD for only 10 steps");
}

void AddPrefixFlag(Flags& flags, Options& options) {
  flags.Text("--filesystem_prefix,--fsx_prefix", options.filesystem_prefix,
             "Where shared folders lie; if omitted, /fsx if that exists and "
             "else the working directory");
}

void SettlePrefix(Options& options) {
  options.default_prefix = options.filesystem_prefix.empty();
  if (!options.default_prefix) return;
  std::error_code absent;
  options.filesystem_prefix =
      std::filesystem::is_directory(kUsualPrefix, absent) ? kUsualPrefix : ".";
}

void AddDeviceFlags(Flags& flags, Options& options) {
  flags.Under(Section::kTask);
  flags.Text("--output_dir", options.output_dir, OutputHelp(options.command));
  flags.Under(Section::kSteps);
  flags
      .Whole("--eval_batch_size", options.eval_batch_size, {1, kLargestBatch},
             options.command == Command::kPretrain
                 ? "Records a rank evaluates at once; if omitted, as many as "
                   "it trains on"
                 : "Rows a rank evaluates at once")
      .show = [&size = options.eval_batch_size] {
    return size > 0 ? absl::StrCat(size) : "";
  };
  flags.Under(Section::kHardware);
  flags.Whole("--threads", options.threads, {1, 4096},
              "Threads of each rank; its share of the cores if omitted");
  flags.Text("--timeline", options.timeline,
             "Write a Perfetto trace of all ranks to this file");
  flags.Choice<DeviceChoice>(
      "--device", options.device,
      {{"auto", DeviceChoice::kAuto},
       {"cpu", DeviceChoice::kCpu},
       {"cuda", DeviceChoice::kCuda}},
      "cuda gives each rank a GPU; auto is cuda where a GPU is seen");
  flags.Choice<MixedPrecision>(
      "--mixed_precision", options.mixed_precision,
      {{"no", MixedPrecision::kOff},
       {"auto", MixedPrecision::kAuto},
       {"bf16", MixedPrecision::kBFloat16},
       {"fp16", MixedPrecision::kFloat16}},
      "Compute in 16 bits over fp32 weights; auto does so on a GPU");
  HalfAttention& attention = options.half_attention;
  flags.Add({.names = "--half_attention",
             .help =
                 "Attention alone in bf16, or in fp16 where the GPU lacks that "
                 "or you say so",
             .type_name = "[BOOL|fp16]",
             .take =
                 [&attention](const std::string& text) {
                   attention = ParseHalfAttention(text);
                 },
             .show =
                 [&attention] {
                   if (attention == HalfAttention::kFloat16) return "fp16";
                   return attention == HalfAttention::kOn ? "true" : "false";
                 },
             .arity = Flag::Arity::kOptional});
  flags.Add(
      {.names = "--skip_xla,--eager",
       .help = "Use stock LibTorch operations, not the fused kernels",
       .type_name = "[BOOL]",
       .take =
           [&options](const std::string& text) {
             if (ParseBoolean(text)) options.fused_kernels = false;
           },
       .show = [&options] { return options.fused_kernels ? "false" : "true"; },
       .arity = Flag::Arity::kOptional});
}

void AddTrainingFlags(Flags& flags, Options& options) {
  flags.Under(Section::kTask);
  flags.Boolean("--random_init", options.random_init,
                "Take the model's shape and tokenizer, with fresh weights");
  flags.Under(Section::kSteps);
  flags.Real("--dropout", options.dropout, RealRange::kBelowOne,
             "Replaces every dropout rate of the model");
  AddSeedFlag(flags, options);
  flags.Under(Section::kOptimizer);
  flags.Text("--deepspeed_config,--deepspeed", options.deepspeed_config,
             "Take optimizer, schedule, precision, stage and batch from "
             "DeepSpeed's JSON file");
  AddStepFlags(flags, options.training);
  AddMemoryFlags(flags, options);
  AddScheduleFlags(flags, options.training);
  AddOptimizerFlags(flags, options.training);
  AddRunFlags(flags, options);
}

void CheckTraining(Options& options) {
  MemoryOptions& memory = options.memory;
  if (IsGiven(options, "zero_stage")) memory.stage_is_chosen = true;
  memory.recomputation_is_chosen = IsGiven(options, "gradient_checkpointing");
  Require(memory.dry_run || !memory.dry_run_ranks,
          "--dry_run_ranks requires --dry_run");
  CheckStage(options.training);
  Require(!options.training.warmup_steps || !options.training.warmup_ratio,
          "--warmup_steps excludes --warmup_ratio");
  Require(options.wandb || options.wandb_project.empty(),
          "--wandb_project requires --wandb");
  Require(options.saved_model_dir.empty() || !options.output_dir.empty(),
          "--saved_model_dir requires --output_dir");
  for (const std::string& folder :
       {options.output_dir, options.filesystem_prefix, options.saved_model_dir,
        options.checkpoints.folder, options.pretrain.log_dir}) {
    Require(!absl::StrContains(folder, "://"),
            folder + " is a URL, and Halay writes only to mounted folders");
  }
  const std::string& name = options.run_name;
  Require(name.find('/') == std::string::npos && !name.starts_with('.'),
          "--run_name names files, so it cannot hold a / or start with a dot");
}

}  // namespace halay::worker
