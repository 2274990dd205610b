#ifndef HALAY_MODELS_FILES_JSON_FILE_H_
#define HALAY_MODELS_FILES_JSON_FILE_H_

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace halay::models {

// Passes over a byte-order mark. Throws InputError naming the file and, for
// bad syntax, the line and column.
nlohmann::json ReadJsonFile(const std::filesystem::path& file);

// The same for text in memory; `source` names it in the error.
nlohmann::json ParseJson(std::string_view text, std::string_view source);

// Throws InputError for lists and objects nested so deeply that copying or
// printing them could overflow the stack. The two above check this themselves.
void RejectDeepJson(std::string_view text, std::string_view source);

}  // namespace halay::models

#endif  // HALAY_MODELS_FILES_JSON_FILE_H_
