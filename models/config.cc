#include "models/config.h"

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "models/files/file_io.h"
#include "models/files/json_file.h"
#include "models/input_error.h"

namespace halay::models {
namespace {

using nlohmann::json;

constexpr const char* kFileName = "config.json";
constexpr const char* kVersionKey = "halay_format_version";
constexpr int64_t kFormatVersion = 1;
// Starts the model type and the activation of a pre-layer-norm model. The first
// stops Transformers' Auto classes. The others only warn of a foreign type, but
// fail on an unknown activation.
constexpr std::string_view kPreNormMark = "halay-pre-layer-norm-";
// Far above any real model, and low enough that products of two do not wrap.
constexpr int64_t kLargestSize = int64_t{1} << 24;

// Typed access to the file's keys. One that is absent or null has the default
// that Transformers gives it.
class Fields {
 public:
  explicit Fields(std::filesystem::path file)
      : file_(std::move(file)), json_(ReadJsonFile(file_)) {
    if (!json_.is_object()) {
      throw InputError(absl::StrCat(file_.string(), ": not a JSON object"));
    }
  }

  const json& all() const { return json_; }

  const json* Find(const char* key) const {
    const auto found = json_.find(key);
    return found == json_.end() || found->is_null() ? nullptr : &*found;
  }

  [[noreturn]] void Refuse(const char* key, std::string_view reason) const {
    const json* value = Find(key);
    throw InputError(absl::StrCat(file_.string(), ": \"", key, "\" is ",
                                  value == nullptr ? "not set" : value->dump(),
                                  "; ", reason));
  }

  int64_t Size(const char* key, int64_t fallback, int64_t least = 1) const {
    const json* value = Find(key);
    if (value == nullptr) return fallback;
    if (!value->is_number_integer() || *value < least ||
        *value > kLargestSize) {
      Refuse(key, absl::StrCat("expected a whole number from ", least, " to ",
                               kLargestSize));
    }
    return value->get<int64_t>();
  }

  double Fraction(const char* key, double fallback) const {
    const json* value = Find(key);
    if (value == nullptr) return fallback;
    if (!value->is_number() || *value < 0 || *value >= 1) {
      Refuse(key, "expected a number of at least 0 and below 1");
    }
    return value->get<double>();
  }

  std::string Text(const char* key, const char* fallback) const {
    const json* value = Find(key);
    if (value == nullptr) return fallback;
    if (!value->is_string()) Refuse(key, "expected a string");
    return value->get<std::string>();
  }

 private:
  std::filesystem::path file_;
  json json_;
};

Activation ReadActivation(const Fields& fields, const char* key,
                          const char* fallback) {
  const std::string name(
      absl::StripPrefix(fields.Text(key, fallback), kPreNormMark));
  if (name == "gelu" || name == "gelu_python") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_fast" ||
      name == "gelu_pytorch_tanh") {
    return Activation::kGeluTanh;
  }
  if (name == "relu") return Activation::kRelu;
  fields.Refuse(key, "Halay has gelu, gelu_new and relu");
}

void ReadBert(const Fields& fields, ModelConfig& config) {
  config.architecture = Architecture::kBert;
  config.vocabulary_size = fields.Size("vocab_size", 30522);
  config.token_types = fields.Size("type_vocab_size", 2);
  config.embedding_size = config.hidden_size = fields.Size("hidden_size", 768);
  config.intermediate_size = fields.Size("intermediate_size", 3072);
  config.heads = fields.Size("num_attention_heads", 12);
  config.groups = config.layers = fields.Size("num_hidden_layers", 12);
  config.activation = ReadActivation(fields, "hidden_act", "gelu");
  config.norm_epsilon = fields.Fraction("layer_norm_eps", 1e-12);
  const double hidden = fields.Fraction("hidden_dropout_prob", 0.1);
  config.dropout = {
      .embeddings = hidden,
      .attention = fields.Fraction("attention_probs_dropout_prob", 0.1),
      .attention_output = hidden,
      .feed_forward = hidden,
      .classifier = fields.Fraction("classifier_dropout", hidden)};
}

void ReadDistilBert(const Fields& fields, ModelConfig& config) {
  config.architecture = Architecture::kDistilBert;
  config.vocabulary_size = fields.Size("vocab_size", 30522);
  // Transformers takes BERT's names for three of the sizes too.
  config.embedding_size = config.hidden_size =
      fields.Size("hidden_size", fields.Size("dim", 768));
  config.heads = fields.Size("num_attention_heads", fields.Size("n_heads", 12));
  config.groups = config.layers =
      fields.Size("num_hidden_layers", fields.Size("n_layers", 6));
  config.intermediate_size = fields.Size("hidden_dim", 3072);
  config.activation = ReadActivation(fields, "activation", "gelu");
  const double hidden = fields.Fraction("dropout", 0.1);
  config.dropout = {.embeddings = hidden,
                    .attention = fields.Fraction("attention_dropout", 0.1),
                    .feed_forward = hidden,
                    .classifier = fields.Fraction("seq_classif_dropout", 0.2),
                    .span = fields.Fraction("qa_dropout", 0.1)};
}

void ReadAlbert(const Fields& fields, ModelConfig& config) {
  config.architecture = Architecture::kAlbert;
  config.vocabulary_size = fields.Size("vocab_size", 30000);
  config.token_types = fields.Size("type_vocab_size", 2);
  config.embedding_size = fields.Size("embedding_size", 128);
  config.hidden_size = fields.Size("hidden_size", 4096);
  config.intermediate_size = fields.Size("intermediate_size", 16384);
  config.heads = fields.Size("num_attention_heads", 64);
  config.layers = fields.Size("num_hidden_layers", 12);
  config.groups = fields.Size("num_hidden_groups", 1);
  config.group_depth = fields.Size("inner_group_num", 1);
  if (config.groups > config.layers) {
    fields.Refuse("num_hidden_groups", "there are fewer layers than that");
  }
  config.activation = ReadActivation(fields, "hidden_act", "gelu_new");
  config.norm_epsilon = fields.Fraction("layer_norm_eps", 1e-12);
  const double hidden = fields.Fraction("hidden_dropout_prob", 0);
  config.dropout = {
      .embeddings = hidden,
      .attention = fields.Fraction("attention_probs_dropout_prob", 0),
      .attention_output = hidden,
      .classifier = fields.Fraction("classifier_dropout_prob", 0.1)};
}

// Token classifiers have labels too, and call their weights the same.
bool MayClassifySequences(const Fields& fields) {
  const json* classes = fields.Find("architectures");
  return classes == nullptr ||
         classes->dump().find("ForSequenceClassification") != std::string::npos;
}

std::vector<std::string> ReadLabels(const Fields& fields) {
  std::vector<std::string> labels;
  const json* names = fields.Find("id2label");
  if (names == nullptr) {
    constexpr int64_t kMostUnnamed = 1 << 20;  // Each is given a name.
    const char* key =
        fields.Find("num_labels") != nullptr ? "num_labels" : "_num_labels";
    const int64_t count = fields.Size(key, 2);
    if (count > kMostUnnamed) {
      fields.Refuse(key, absl::StrCat("more than ", kMostUnnamed,
                                      " labels need an id2label"));
    }
    for (int64_t i = 0; i < count; ++i) {
      labels.push_back(absl::StrCat("LABEL_", i));
    }
    return labels;
  }
  for (size_t i = 0; i < names->size(); ++i) {
    const auto name = names->find(absl::StrCat(i));
    if (name == names->end()) {
      fields.Refuse("id2label", absl::StrCat("it has no name for ", i));
    }
    labels.push_back(name->is_string() ? name->get<std::string>()
                                       : name->dump());
  }
  return labels;
}

std::optional<int64_t> ReadPaddingId(const Fields& fields,
                                     int64_t vocabulary_size) {
  constexpr const char* kKey = "pad_token_id";
  if (fields.all().contains(kKey) && fields.Find(kKey) == nullptr) {
    return std::nullopt;
  }
  // As in PyTorch, a negative index counts from the end.
  const int64_t id = fields.Size(kKey, 0, -vocabulary_size);
  if (id >= vocabulary_size) fields.Refuse(kKey, "the vocabulary is smaller");
  return id < 0 ? id + vocabulary_size : id;
}

const char* ModelType(Architecture architecture) {
  if (architecture == Architecture::kBert) return "bert";
  return architecture == Architecture::kAlbert ? "albert" : "distilbert";
}

std::string ClassName(const ModelConfig& config, Head head) {
  std::string name = config.pre_layer_norm ? "PreLayerNorm" : "";
  if (config.architecture == Architecture::kDistilBert) name += "Distil";
  name += config.architecture == Architecture::kAlbert ? "Albert" : "Bert";
  if (head == Head::kClassifier) return name + "ForSequenceClassification";
  return name +
         (head == Head::kSpan ? "ForQuestionAnswering" : "ForPreTraining");
}

const char* ActivationName(Activation activation) {
  if (activation == Activation::kGelu) return "gelu";
  return activation == Activation::kGeluTanh ? "gelu_new" : "relu";
}

// The file of a model that came from none.
json Describe(const ModelConfig& config) {
  const DropoutRates& dropout = config.dropout;
  json file = {{"hidden_size", config.hidden_size},
               {"num_attention_heads", config.heads},
               {"num_hidden_layers", config.layers},
               {"initializer_range", config.initializer_range}};
  if (config.architecture == Architecture::kDistilBert) {
    file.update({{"hidden_dim", config.intermediate_size},
                 {"activation", ActivationName(config.activation)},
                 {"dropout", dropout.embeddings},
                 {"attention_dropout", dropout.attention},
                 {"seq_classif_dropout", dropout.classifier},
                 {"qa_dropout", dropout.span}});
    return file;
  }
  file.update({{"type_vocab_size", config.token_types},
               {"intermediate_size", config.intermediate_size},
               {"hidden_act", ActivationName(config.activation)},
               {"layer_norm_eps", config.norm_epsilon},
               {"hidden_dropout_prob", dropout.embeddings},
               {"attention_probs_dropout_prob", dropout.attention}});
  if (config.architecture == Architecture::kAlbert) {
    file.update({{"embedding_size", config.embedding_size},
                 {"num_hidden_groups", config.groups},
                 {"inner_group_num", config.group_depth},
                 {"classifier_dropout_prob", dropout.classifier}});
  } else if (dropout.classifier != dropout.embeddings) {
    file["classifier_dropout"] = dropout.classifier;
  }
  return file;
}

// What a run may have changed about the encoder.
void WriteEncoder(const ModelConfig& config, json& file) {
  file["model_type"] = ModelType(config.architecture);
  file["vocab_size"] = config.vocabulary_size;
  file["max_position_embeddings"] = config.max_positions;
  file["pad_token_id"] = config.padding_id ? json(*config.padding_id) : json();
  if (config.pre_layer_norm) {
    file["model_type"] =
        absl::StrCat(kPreNormMark, ModelType(config.architecture));
    file["hidden_act"] =
        absl::StrCat(kPreNormMark, ActivationName(config.activation));
  }
}

void WriteHead(const ModelConfig& config, Head head, json& file) {
  file["architectures"] = json::array({ClassName(config, head)});
  if (head == Head::kPretraining) file["tie_word_embeddings"] = true;
  if (head != Head::kClassifier) return;
  file["problem_type"] = "single_label_classification";
  for (size_t i = 0; i < config.labels.size(); ++i) {
    file["id2label"][absl::StrCat(i)] = config.labels[i];
    file["label2id"][config.labels[i]] = i;
  }
}

}  // namespace

ModelConfig ReadConfig(const std::filesystem::path& folder) {
  const Fields fields(folder / kFileName);
  if (fields.Size(kVersionKey, kFormatVersion) > kFormatVersion) {
    fields.Refuse(kVersionKey, "a newer release of Halay saved this model");
  }
  ModelConfig config;
  // Google's original BERT files predate the key.
  const std::string marked_type = fields.Text(
      "model_type", fields.Find("embedding_size") == nullptr &&
                            fields.Find("intermediate_size") != nullptr
                        ? "bert"
                        : "");
  std::string_view type = marked_type;
  config.pre_layer_norm = absl::ConsumePrefix(&type, kPreNormMark);
  if (type == "bert") {
    ReadBert(fields, config);
  } else if (type == "distilbert") {
    ReadDistilBert(fields, config);
  } else if (type == "albert") {
    ReadAlbert(fields, config);
  } else {
    fields.Refuse("model_type", "Halay has bert, distilbert and albert");
  }
  if (fields.Text("position_embedding_type", "absolute") != "absolute") {
    fields.Refuse("position_embedding_type", "Halay has absolute only");
  }
  if (const json* decoder = fields.Find("is_decoder");
      decoder != nullptr && *decoder != false) {
    fields.Refuse("is_decoder", "Halay has encoders only");
  }
  if (config.hidden_size % config.heads != 0) {
    throw InputError(absl::StrCat(
        (folder / kFileName).string(), ": a hidden size of ",
        config.hidden_size, " does not divide into ", config.heads, " heads"));
  }
  config.max_positions = fields.Size("max_position_embeddings", 512);
  config.initializer_range = fields.Fraction("initializer_range", 0.02);
  config.padding_id = ReadPaddingId(fields, config.vocabulary_size);
  if (MayClassifySequences(fields)) config.labels = ReadLabels(fields);
  config.problem_type = fields.Text("problem_type", "");
  const json* tied = fields.Find("tie_word_embeddings");
  config.tied_decoder = tied == nullptr || *tied != false;
  config.json = fields.all().dump();
  return config;
}

void WriteConfig(const ModelConfig& config, Head head,
                 const std::filesystem::path& folder) {
  json file = config.json.empty() ? Describe(config) : json::parse(config.json);
  // These describe the model that this one started from.
  for (const char* key :
       {"_name_or_path", "_num_labels", "num_labels", "finetuning_task",
        "torch_dtype", "auto_map", "transformers_version", "id2label",
        "label2id", "problem_type"}) {
    file.erase(key);
  }
  file[kVersionKey] = kFormatVersion;
  file["dtype"] = "float32";
  WriteEncoder(config, file);
  WriteHead(config, head, file);
  WriteFile(folder / kFileName, file.dump(2) + "\n");
}

bool SavedByHalay(const std::filesystem::path& folder) {
  try {
    return Fields(folder / kFileName).Find(kVersionKey) != nullptr;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace halay::models
