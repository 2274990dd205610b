#include "tools/launcher/sagemaker/hyperparameters.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"
#include "tools/launcher/flag_words.h"
#include "tools/launcher/setting.h"

namespace halay::launcher::sagemaker {
namespace {

using Json = nlohmann::json;

// SageMaker's own limit. It also bounds how deep a value can nest.
constexpr size_t kLongestValue = 2500;

// Takes a quoted string from the front of `rest`, and returns it in JSON's
// quotes.
std::string TakeQuoted(std::string_view& rest) {
  const char quote = rest.front();
  std::string json = "\"";
  size_t at = 1;
  for (; at < rest.size() && rest[at] != quote; ++at) {
    if (rest[at] == '\\' && at + 1 < rest.size()) {
      if (rest[++at] != '\'') json += '\\';
    } else if (rest[at] == '"') {
      json += '\\';
    }
    json += rest[at];
  }
  if (at < rest.size()) json += '"';
  rest.remove_prefix(std::min(at + 1, rest.size()));
  return json;
}

// What Python's str() made of a list, a tuple or a dict.
std::string PythonAsJson(std::string_view rest) {
  std::string json;
  while (!rest.empty()) {
    const size_t quote = std::min(rest.find_first_of("'\""), rest.size());
    json += absl::StrReplaceAll(rest.substr(0, quote), {{"True", "true"},
                                                        {"False", "false"},
                                                        {"None", "null"},
                                                        {"(", "["},
                                                        {",)", "]"},
                                                        {")", "]"}});
    rest.remove_prefix(quote);
    if (!rest.empty()) json += TakeQuoted(rest);
  }
  return json;
}

Json TryJson(std::string_view text) {
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

std::string TextOf(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

// Numbers and booleans stay as they were written: the worker reads them all.
std::vector<std::string> Decode(const std::string& text) {
  if (text.empty() || text == "\"\"" || text == "None") return {};
  if (text.size() > kLongestValue) return {text};
  Json value = TryJson(text);
  if (value.is_discarded() && text.find_first_of("[{(") == 0)
    value = TryJson(PythonAsJson(text));
  if (value.is_null()) return {};
  if (value.is_string() || value.is_object()) return {TextOf(value)};
  if (!value.is_array()) return {text};
  std::vector<std::string> values;
  for (const Json& each : value) values.push_back(TextOf(each));
  return values;
}

absl::Status Set(std::string name, const std::string& text,
                 Hyperparameters& given) {
  std::ranges::replace(name, '-', '_');
  // Tuning jobs add _tuning_objective_metric.
  if (name.starts_with("sagemaker_") || name.starts_with("_tuning_"))
    return absl::OkStatus();
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  // With the last two the worker would succeed without training.
  if (name.empty() || !std::ranges::all_of(name, plain) || name == "help" ||
      name == "check_flags")
    return Refuse("'", name, "' is no hyperparameter of Halay's");
  given[name] = Decode(text);
  if (given[name].empty()) given.erase(name);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Hyperparameters> DecodeHyperparameters(const Json& file) {
  Hyperparameters given;
  for (const auto& [name, value] : file.items()) {
    // Only a file written by hand holds anything but strings.
    absl::Status status = Set(name, TextOf(value), given);
    if (!status.ok()) return status;
  }
  return given;
}

absl::Status Override(std::span<const std::string> words,
                      Hyperparameters& given) {
  while (!words.empty()) {
    if (!words.front().starts_with("--"))
      return Refuse("unexpected argument '", words.front(), "'");
    const auto [flag, value] = TakeFlag(words);
    absl::Status status = Set(flag.substr(2), value.value_or("true"), given);
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

std::optional<std::string> Take(const std::string& name,
                                Hyperparameters& given) {
  const auto entry = given.extract(name);
  if (!entry) return std::nullopt;
  return absl::StrJoin(entry.mapped(), ",");
}

void Default(const std::string& name, const std::string& value,
             Hyperparameters& given) {
  given.try_emplace(name, std::vector{value});
}

bool HasPrefix(const Hyperparameters& given) {
  return given.contains("filesystem_prefix") || given.contains("fsx_prefix");
}

}  // namespace halay::launcher::sagemaker
