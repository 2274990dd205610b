// What the command line asks for. The values here are the defaults, except
// where a command's flags in worker/cli set others.

#ifndef HALAY_WORKER_OPTIONS_H_
#define HALAY_WORKER_OPTIONS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/builtin_models.h"
#include "models/config.h"
#include "runtime/collective.h"
#include "worker/data/text_rows.h"

namespace halay::worker {

enum class Command : uint8_t {
  kClassify,
  kPredict,
  kPretrain,
  kSquad,
  kPrepare,
  kExport,
  kFetch,
};
enum class RateShape : uint8_t { kLinear, kConstant };
enum class OptimizerKind : uint8_t { kAdamW, kLamb };
enum class Clipping : uint8_t { kGlobal, kLocal };
// What leaves the GPU for the host's memory.
enum class Offload : uint8_t { kNone, kOptimizer, kParameters };
enum class DeviceChoice : uint8_t { kAuto, kCpu, kCuda };
// kOn takes the best half type that the GPU has.
enum class HalfAttention : uint8_t { kOff, kOn, kFloat16 };
// kAuto is off on the CPU, and the best half type that a GPU has.
enum class MixedPrecision : uint8_t { kOff, kAuto, kBFloat16, kFloat16 };
enum class LoadFrom : uint8_t { kScratch, kCheckpoint, kHub };
enum class SquadVersion : uint8_t { kV1, kV2 };
enum class PairKind : uint8_t { kSentenceOrder, kNextSentence };
enum class MaskKind : uint8_t { kWholeWord, kNgram };

struct DeepSpeedRules;

struct TrainingOptions {
  // Rows a step, over all of so many ranks.
  int64_t GlobalBatch(int ranks) const {
    return global_batch_size.value_or(batch_size * micro_batches * ranks);
  }

  int64_t epochs = 3;
  std::optional<int64_t> max_steps;  // Replaces `epochs`.
  int64_t batch_size = 16;           // A rank and micro-batch, on average.
  int micro_batches = 1;
  // Where a recipe fixes it; `batch_size` is then only an upper bound.
  std::optional<int64_t> global_batch_size;
  bool shuffle = true;

  double learning_rate = 5e-5;
  RateShape rate_shape = RateShape::kLinear;
  double end_learning_rate = 0;
  double decay_power = 1;
  // With neither: a tenth of a linear schedule, and none of a constant one.
  std::optional<int64_t> warmup_steps;
  std::optional<double> warmup_ratio;

  OptimizerKind optimizer = OptimizerKind::kAdamW;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double max_gradient_norm = 0;
  Clipping clipping = Clipping::kGlobal;
  double initial_loss_scale = 0x1p15;
  int64_t loss_scale_window = 2000;
  // What --deepspeed_config asks for that no flag can say. Null without one.
  std::shared_ptr<const DeepSpeedRules> deepspeed;

  int zero_stage = 1;
  bool atomic_steps = false;  // As in UnitOptimizerOptions.
  bool recomputes = false;
  Offload offload = Offload::kNone;
  // If unset: fp16 for pretraining on GPUs, and otherwise none.
  std::optional<Compression> compression;

  // In steps. Each also happens at the last step, and 0 turns it off.
  int64_t log_frequency = 10;
  std::optional<int64_t> validation_frequency;  // If unset, an epoch.
  int64_t checkpoint_frequency = 1000;
  int64_t squad_frequency = 0;
  int64_t replica_check_frequency = 100;
  bool logs_examples = false;
};

struct MemoryOptions {
  bool dry_run = false;
  std::optional<int> dry_run_ranks;     // If unset, those that were started.
  std::optional<int64_t> budget_bytes;  // Of each rank.
  // What the user has chosen, a budget leaves alone.
  bool stage_is_chosen = false;
  bool recomputation_is_chosen = false;
};

struct CheckpointOptions {
  bool resume = false;
  int64_t keep = 0;    // The last so many; 0 keeps all.
  std::string path;    // To start from, or to export.
  std::string folder;  // To write into, in place of the usual one.
  bool load_optimizer_state = true;
};

struct PretrainOptions {
  models::Architecture model_type = models::Architecture::kAlbert;
  models::ModelSize model_size = models::ModelSize::kBase;
  std::optional<LoadFrom> load_from;  // If unset, the other flags tell.
  bool pre_layer_norm = false;
  double hidden_dropout = 0;
  double attention_dropout = 0;
  int max_predictions = 20;
  bool skip_mlm = false;
  bool skip_sop = false;
  int64_t validation_batches = 100;

  std::string train_dir;
  std::string val_dir;
  std::string log_dir;
  std::string name;  // Ends a run's name that is made up.
};

struct SquadOptions {
  std::optional<SquadVersion> version;  // If unset, the files tell; else v2.
  std::string train_file;  // During pretraining; `squad` has the common flags.
  std::string eval_file;
  bool fast = false;
  int doc_stride = 128;
  int max_query_length = 64;
  int n_best_size = 20;
  int max_answer_length = 30;
  double null_score_diff_threshold = 0;
  // These replace the version's recipe.
  std::optional<double> learning_rate;
  std::optional<int64_t> epochs;
  std::optional<int64_t> batch_size;
};

struct PrepareOptions {
  std::vector<std::string> inputs;
  // If unset, as the tokenizer's own model was trained.
  std::optional<PairKind> pairs;
  std::optional<MaskKind> masks;
  double mask_share = 0.15;
  double short_share = 0.1;
  int dupe_factor = 5;
  std::optional<int> files;
  bool gzip = false;
};

struct Setting {
  std::string name;
  std::string value;
};

struct Options {
  // The size of the job that these options are for, which `started` ranks run.
  int Ranks(int started) const {
    return memory.dry_run_ranks.value_or(started);
  }

  Command command = Command::kClassify;
  // Every flag of the command with its value, for reports.
  std::vector<Setting> flags;
  // The names, as in `flags`, of those that the command line gave.
  std::vector<std::string> given_flags;

  std::string model_name;  // A folder, a checkpoint, or a name on the hub.
  std::string tokenizer;   // Replaces the model's own.
  bool random_init = false;
  std::optional<int> max_seq_length;
  std::optional<double> dropout;
  uint64_t seed = 42;
  std::optional<int> threads;
  DeviceChoice device = DeviceChoice::kAuto;
  HalfAttention half_attention = HalfAttention::kOff;
  MixedPrecision mixed_precision = MixedPrecision::kOff;
  bool fused_kernels = true;

  std::string train_file;
  std::string eval_file;
  std::string input_file;
  std::string dataset;
  std::string dataset_config;
  ColumnChoice columns;

  TrainingOptions training;
  std::string deepspeed_config;
  MemoryOptions memory;
  CheckpointOptions checkpoints;
  PretrainOptions pretrain;
  SquadOptions squad;
  PrepareOptions prepare;
  int64_t eval_batch_size = 8;

  std::string filesystem_prefix;  // Always set for `pretrain` and `squad`.
  bool default_prefix = true;     // Whether no flag gave it.
  std::string run_name;
  std::string output_dir;
  std::string saved_model_dir;  // Replaces model/ in `output_dir`.
  std::string output_file;
  std::string timeline;
  bool only_checks = false;
  bool wandb = false;
  std::string wandb_project;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_OPTIONS_H_
