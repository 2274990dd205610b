#include "worker/pretrain/pretraining_source.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "models/builtin_models.h"
#include "models/input_error.h"
#include "worker/run_places.h"

namespace halay::worker {
namespace {

using models::InputError;

ModelSource OpenBuiltin(const Options& options) {
  const PretrainOptions& pretrain = options.pretrain;
  ModelSource source = {.name = "the built-in model",
                        .config = models::BuiltinConfig(pretrain.model_type,
                                                        pretrain.model_size)};
  models::ModelConfig& config = source.config;
  config.max_positions = std::max<int64_t>(config.max_positions,
                                           options.max_seq_length.value_or(0));
  if (options.tokenizer.empty()) {
    source.hub_tokenizer = models::HubTokenizerOf(pretrain.model_type);
    return source;
  }
  source.tokenizer = OpenTokenizer(options.tokenizer);
  config.vocabulary_size = source.tokenizer->vocabulary_size();
  config.padding_id = source.tokenizer->special_tokens().padding;
  return source;
}

std::string StoredModelName(const Options& options) {
  if (!options.model_name.empty()) return options.model_name;
  if (!options.checkpoints.path.empty()) {
    const std::filesystem::path folder =
        UnderPrefix(options, options.checkpoints.path);
    if (std::error_code absent;
        !std::filesystem::is_directory(folder, absent)) {
      throw InputError(absl::StrCat(
          "--checkpoint_path: there is no folder ", folder.string(),
          "; Halay reads its own checkpoints, and not TensorFlow's"));
    }
    return folder.string();
  }
  const std::optional<std::string> name = models::HubModelOf(
      options.pretrain.model_type, options.pretrain.model_size);
  if (!name) {
    throw InputError(
        "--load_from huggingface: the hub has only the sizes base and large; "
        "name another model with --model_name");
  }
  return *name;
}

ModelSource OpenStored(const Job& job, Options options) {
  options.model_name = StoredModelName(options);
  ModelSource source = ModelSource::Open(job, options);
  const models::ModelConfig& config = source.config;
  if (config.architecture == models::Architecture::kDistilBert ||
      config.token_types < 2) {
    throw InputError(absl::StrCat(
        source.name,
        " cannot tell two segments apart; pretraining takes ALBERT and BERT"));
  }
  if (options.pretrain.pre_layer_norm && !config.pre_layer_norm &&
      source.weights) {
    throw InputError(absl::StrCat("--pre_layer_norm: the weights of ",
                                  source.name, " were trained without it"));
  }
  return source;
}

void SetDropout(const Options& options, models::ModelConfig& config) {
  const double hidden =
      options.dropout.value_or(options.pretrain.hidden_dropout);
  models::DropoutRates& rates = config.dropout;
  rates.attention =
      options.dropout.value_or(options.pretrain.attention_dropout);
  rates.embeddings = rates.attention_output = rates.classifier = hidden;
  // Transformers' ALBERT has none there.
  rates.feed_forward =
      config.architecture == models::Architecture::kAlbert ? 0 : hidden;
}

// Records hold ids, so training itself never needs the hub.
void FetchTokenizerIfUseful(const Job& job, const Options& options,
                            ModelSource& source) {
  const bool needed = options.training.squad_frequency > 0;
  const bool may_lead = job.leads() || job.session().elastic();
  const bool useful = may_lead && !options.output_dir.empty();
  if (source.tokenizer || (!needed && !useful)) return;
  try {
    if (source.hub_tokenizer.empty()) {
      throw InputError(source.name + " has no tokenizer");
    }
    source.Adopt(OpenTokenizer(source.hub_tokenizer));
    job.Say(absl::StrCat("tokenizer: that of ", source.hub_tokenizer,
                         "; if the records were made with another, give it "
                         "with --tokenizer"));
  } catch (const InputError& error) {
    if (needed) {
      throw InputError(absl::StrCat(
          "--squad_frequency needs a tokenizer; give one with --tokenizer: ",
          error.what()));
    }
    job.Say(absl::StrCat(
        "the model will be saved without a tokenizer, unless you give one with "
        "--tokenizer: ",
        error.what()));
  }
}

}  // namespace

ModelSource OpenPretrainingSource(const Job& job, const Options& options) {
  const bool builtin = options.pretrain.load_from == LoadFrom::kScratch &&
                       options.model_name.empty();
  ModelSource source =
      builtin ? OpenBuiltin(options) : OpenStored(job, options);
  if (options.pretrain.pre_layer_norm) source.config.pre_layer_norm = true;
  source.config.labels.clear();
  SetDropout(options, source.config);
  // Short records say nothing of the texts that the model may later be given.
  source.max_length = static_cast<int>(source.config.max_positions);
  FetchTokenizerIfUseful(job, options, source);
  return source;
}

}  // namespace halay::worker
