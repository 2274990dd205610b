#include "worker/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "models/input_error.h"
#include "worker/cli/command_flags.h"
#include "worker/cli/flags.h"
#include "worker/deepspeed/config.h"

namespace halay::worker {
namespace {

using models::InputError;

struct CommandEntry {
  Command command;
  const char* name;
  const char* help;
  const char* example;
  const char* page;
  void (*declare)(Flags&, Options&);
  void (*check)(Options&);
};

constexpr auto kCommands = std::to_array<CommandEntry>({
    {Command::kClassify, "classify",
     "Fine-tune and evaluate a classifier of texts or pairs",
     "halay run -np 2 halay-worker classify --model_name bert-base-cased \\\n"
     "    --train_file train.tsv --eval_file dev.tsv --output_dir out",
     "classify.md", DeclareClassify, CheckClassify},
    {Command::kPredict, "predict", "Label a file with a trained classifier",
     "halay-worker predict --model_name out/model --input_file new.csv \\\n"
     "    --output_file labelled.csv",
     "classify.md", DeclarePredict, CheckPredict},
    {Command::kPrepare, "prepare", "Make pretraining records from plain text",
     "halay-worker prepare --input corpus/ --output_dir records", "prepare.md",
     DeclarePrepare, CheckPrepare},
    {Command::kPretrain, "pretrain", "Pretrain ALBERT or BERT on records",
     "halay run -np 8 halay-worker pretrain --model_type albert \\\n"
     "    --train_dir records --output_dir out --resume",
     "pretrain.md", DeclarePretrain, CheckPretrain},
    {Command::kSquad, "squad", "Fine-tune and evaluate on SQuAD v1.1 or v2",
     "halay run -np 8 halay-worker squad --model_name bert-base-uncased \\\n"
     "    --train_file train-v2.0.json --eval_file dev-v2.0.json --output_dir "
     "out",
     "squad.md", DeclareSquad, CheckSquad},
    {Command::kExport, "export", "Turn a checkpoint into a model folder",
     "halay-worker export --checkpoint_path out/checkpoints/step1000 \\\n"
     "    --output_dir exported",
     "checkpoints.md", DeclareExport, CheckExport},
    {Command::kFetch, "fetch", "Download a model, and print its folder",
     "halay-worker fetch --model_name bert-base-cased", "hub.md", DeclareFetch,
     CheckFetch},
});

constexpr auto kSections = std::to_array<std::pair<Section, const char*>>({
    {Section::kTask, "The task"},
    {Section::kSteps, "Steps and batches"},
    {Section::kOptimizer, "The optimizer"},
    {Section::kMemory, "Memory"},
    {Section::kHardware, "Hardware"},
    {Section::kRun, "Logs and checkpoints"},
    {Section::kSquad, "SQuAD during pretraining"},
});

// What Transformers' and BERT's scripts, or habit, call one of Halay's flags.
// The nearest spelling would often be a flag that means something else.
struct ForeignName {
  std::string_view name;
  std::string_view ours;
  std::string_view value;
};

constexpr auto kForeignNames = std::to_array<ForeignName>({
    {"--model", "--model_name"},
    {"--model_name_or_path", "--model_name"},
    {"--tokenizer_name", "--tokenizer"},
    {"--vocab_file", "--tokenizer"},
    {"--dataset_name", "--dataset"},
    {"--dataset_config_name", "--dataset_config"},
    {"--validation_file", "--eval_file"},
    {"--dev_file", "--eval_file"},
    {"--val_file", "--eval_file"},
    {"--test_file", "--eval_file"},
    {"--test_file", "--input_file"},
    {"--predict_file", "--eval_file"},
    {"--train_file", "--train_dir"},
    {"--eval_file", "--val_dir"},
    {"--input", "--input_file"},
    {"--output", "--output_file"},
    {"--output", "--output_dir"},
    {"--output_file", "--output_dir"},
    {"--text_column_names", "--text_columns"},
    {"--label_column_name", "--label_column"},
    {"--max_length", "--max_seq_length"},
    {"--num_epochs", "--epochs"},
    {"--num_train_epochs", "--epochs"},
    {"--num_train_steps", "--max_steps"},
    {"--batch_size", "--train_batch_size"},
    {"--batch_size", "--eval_batch_size"},
    {"--per_device_train_batch_size", "--train_batch_size"},
    {"--per_device_eval_batch_size", "--eval_batch_size"},
    {"--lr", "--learning_rate"},
    {"--logging_steps", "--log_frequency"},
    {"--eval_steps", "--validation_frequency"},
    {"--save_steps", "--checkpoint_frequency"},
    {"--save_total_limit", "--keep_checkpoints"},
    {"--resume_from_checkpoint", "--resume"},
    {"--fp16", "--mixed_precision", " fp16"},
    {"--bf16", "--mixed_precision", " bf16"},
});

void Take(const Flag& flag, const std::string& text) {
  const std::string names = absl::StrReplaceAll(flag.names, {{",", " or "}});
  // An unset shell variable must not turn training or evaluation off.
  if (text.empty() && flag.arity != Flag::Arity::kOptional) {
    throw InputError(names + " is empty");
  }
  try {
    flag.take(text);
  } catch (const InputError& error) {
    throw InputError(absl::StrCat(names, ": ", error.what()));
  }
}

void AddFlag(CLI::App& command, const Flag& flag, const char* section) {
  CLI::Option* option =
      command.add_option(flag.names, CLI::callback_t(), flag.help)
          ->type_name(flag.type_name)
          ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (flag.arity == Flag::Arity::kOptional) option->expected(0, 1);
  if (flag.arity == Flag::Arity::kMany) {
    option->expected(1, -1)->allow_extra_args();
  }
  // CLI11 would pass a default on as the value of a flag that came without one.
  if (flag.arity == Flag::Arity::kOne) option->default_str(flag.show());
  option->group(flag.hidden ? "" : section);
}

void AddFlags(CLI::App& command, const Flags& flags) {
  for (const auto& [section, title] : kSections) {
    for (const Flag& flag : flags.all()) {
      if (flag.section == section) AddFlag(command, flag, title);
    }
  }
}

std::string Help(const CLI::App& app) {
  for (const CommandEntry& entry : kCommands) {
    if (!app.got_subcommand(entry.name)) continue;
    return absl::StrCat(app.help(), "\nExample:\n  ", entry.example,
                        "\n\nThe manual's page is docs/", entry.page, ".\n");
  }
  return app.help();
}

std::string NameATask() {
  std::vector<std::string_view> names;
  names.reserve(kCommands.size());
  for (const CommandEntry& entry : kCommands) names.emplace_back(entry.name);
  return "name a task first: " + absl::StrJoin(names, ", ");
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(
          row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// `app` is the command that did not know `word`.
std::string Advice(const CLI::App& app, const std::string& word) {
  if (word == "-np" || word == "--np" || word == "--num_proc") {
    return "the launcher starts the ranks: halay run -np N halay-worker ...";
  }
  for (const auto& [name, ours, value] : kForeignNames) {
    if (name == word && app.get_option_no_throw(std::string(ours)) != nullptr) {
      return absl::StrCat("did you mean ", ours, value, "?");
    }
  }
  std::vector<std::string> known;
  if (word.starts_with('-')) {
    for (const CLI::Option* flag : app.get_options()) {
      for (const std::string& name : flag->get_lnames()) {
        known.push_back("--" + name);
      }
    }
  } else {
    for (const CLI::App* command : app.get_subcommands({})) {
      known.push_back(command->get_name());
    }
  }
  const auto distance = [&](const std::string& name) {
    return EditDistance(word, name);
  };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest != known.end() && distance(*nearest) <= word.size() / 3) {
    return "did you mean " + *nearest + "?";
  }
  return app.get_parent() == nullptr ? NameATask() : "see --help";
}

[[noreturn]] void RefuseArgument(const CLI::App& app,
                                 const std::string& argument) {
  const std::string word = argument.substr(0, argument.find('='));
  throw InputError(absl::StrCat(
      word.starts_with('-') ? "unknown flag '" : "unexpected argument '", word,
      "'; ", Advice(app, word)));
}

// Names take - or _. CLI11 would give --flag= the next argument as its value.
std::vector<std::string> Respell(std::vector<std::string> arguments) {
  std::vector<std::string> respelled;
  for (std::string& argument : arguments) {
    const size_t equals = std::min(argument.find('='), argument.size());
    const bool is_flag = equals > 2 && argument.starts_with("--");
    if (is_flag) {
      std::replace(argument.begin() + 2, argument.begin() + equals, '-', '_');
    }
    if (is_flag && equals + 1 == argument.size()) {
      respelled.insert(respelled.end(), {argument.substr(0, equals), ""});
    } else {
      respelled.push_back(std::move(argument));
    }
  }
  return respelled;
}

// `flags` point into `options`. Unknown flags come first, since a missing flag
// is often a mistyped one.
void Interpret(const CLI::App& command, const CommandEntry& entry,
               const Flags& flags, int ranks, Options& options) {
  if (command.remaining_size() > 0) {
    RefuseArgument(command, command.remaining().front());
  }
  for (const Flag& flag : flags.all()) {
    const CLI::Option& option = *command.get_option("--" + flag.name());
    for (const std::string& text : option.results()) Take(flag, text);
    if (!option.empty()) options.given_flags.push_back(flag.name());
  }
  if (!options.deepspeed_config.empty()) {
    ApplyDeepSpeedConfig(flags, options.Ranks(ranks), options);
  }
  entry.check(options);
  for (const Flag& flag : flags.all()) {
    if (std::string value = flag.show(); !value.empty()) {
      options.flags.push_back({flag.name(), std::move(value)});
    }
  }
}

}  // namespace

std::variant<Options, HelpText> ParseCommandLine(
    std::vector<std::string> arguments, int ranks) {
  CLI::App app(
      "One rank of a Halay job. Alone it is a job of one rank; 'halay run' "
      "starts several. Flags take - or _.",
      "halay-worker");
  app.set_version_flag("--version", "halay-worker " HALAY_VERSION);
  app.allow_extras()->require_subcommand(0, 1);
  std::array<Options, kCommands.size()> options;
  std::array<Flags, kCommands.size()> flags;
  for (size_t i = 0; i < kCommands.size(); ++i) {
    options[i].command = kCommands[i].command;
    kCommands[i].declare(flags[i], options[i]);
    AddFlags(*app.add_subcommand(kCommands[i].name, kCommands[i].help),
             flags[i]);
  }
  try {
    arguments = Respell(std::move(arguments));
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return HelpText{Help(app)};
  } catch (const CLI::CallForVersion&) {
    return HelpText{app.version() + "\n"};
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  }

  if (app.remaining_size() > 0) RefuseArgument(app, app.remaining().front());
  for (size_t i = 0; i < kCommands.size(); ++i) {
    const CLI::App& command = *app.get_subcommand(kCommands[i].name);
    if (!command.parsed()) continue;
    Interpret(command, kCommands[i], flags[i], ranks, options[i]);
    return std::move(options[i]);
  }
  throw InputError(NameATask() + "; see --help");
}

}  // namespace halay::worker
