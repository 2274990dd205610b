#include "models/files/json_file.h"

#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/str_cat.h"
#include "models/files/file_io.h"
#include "models/files/input_file.h"
#include "models/input_error.h"

namespace halay::models {

nlohmann::json ReadJsonFile(const std::filesystem::path& file) {
  const std::string text = ReadFile(file);
  RejectPlaceholder(file, text);
  return ParseJson(text, file.string());
}

nlohmann::json ParseJson(std::string_view text, std::string_view source) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw InputError(absl::StrCat(source, " is in UTF-16; save it as UTF-8"));
  }
  RejectDeepJson(text, source);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // Leaves out the library's error code, and its echo of the input, which
    // may be long or not text.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);
    cause = cause.substr(0, cause.find("; last read")).substr(0, 300);
    throw InputError(absl::StrCat(source, " is not valid JSON: ", cause));
  }
}

void RejectDeepJson(std::string_view text, std::string_view source) {
  constexpr int kDeepest = 256;
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      if (depth > 0) --depth;
    } else if ((c == '[' || c == '{') && ++depth > kDeepest) {
      throw InputError(absl::StrCat(
          source, " nests lists and objects more than ", kDeepest, " deep"));
    }
  }
}

}  // namespace halay::models
