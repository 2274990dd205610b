#include "models/tokenizer/json_view.h"

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "models/files/json_file.h"
#include "models/input_error.h"
#include "models/tokenizer/whole_file.h"

namespace halay::models {

JsonView JsonView::Read(const std::filesystem::path& file) {
  JsonView absent;
  absent.source_ = file.string();
  if (!IsPresent(file)) return absent;
  const std::string text = ReadTextFile(file);
  RejectDeepJson(text, file.string());
  try {
    JsonView root(nlohmann::json::parse(text), file.string());
    root.Require(root.is_object(), "a JSON object");
    return root;
  } catch (const nlohmann::json::exception& error) {
    // Leaves out the library's own code for the error, and the text that it
    // quotes, which can be megabytes long.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);
    throw InputError(absl::StrCat(file.string(), " is not valid JSON: ",
                                  cause.substr(0, cause.find("; last read"))));
  }
}

JsonView::JsonView(nlohmann::json document, std::string source)
    : value_(std::make_shared<const nlohmann::json>(std::move(document))),
      source_(std::move(source)) {}

bool JsonView::has_value() const { return !json().is_null(); }
bool JsonView::is_string() const { return json().is_string(); }
bool JsonView::is_object() const { return json().is_object(); }

const nlohmann::json& JsonView::json() const {
  static const nlohmann::json kNull;
  return exists() ? *value_ : kNull;
}

JsonView JsonView::operator[](std::string_view key) const {
  Require(is_object() || !has_value(), "an object");
  const auto found = json().find(key);
  JsonView member = Child(found == json().end() ? nullptr : &*found,
                          absl::StrCat(place_.empty() ? "" : ".", key));
  member.key_ = key;
  return member;
}

std::vector<JsonView> JsonView::Members() const {
  Require(is_object() || !has_value(), "an object");
  std::vector<JsonView> members;
  for (const auto& member : json().items()) {
    members.push_back((*this)[member.key()]);
  }
  return members;
}

std::vector<JsonView> JsonView::Items() const {
  Require(json().is_array() || !has_value(), "a list");
  std::vector<JsonView> items;
  for (const nlohmann::json& item : json()) {
    items.push_back(Child(&item, absl::StrCat("[", items.size(), "]")));
  }
  return items;
}

std::string JsonView::String() const {
  Require(is_string(), "a string");
  return json().get<std::string>();
}

int32_t JsonView::Index() const {
  constexpr int64_t kLimit = 1'000'000'000;
  Require(json().is_number_integer() && json() >= 0 && json() <= kLimit,
          "a whole number from 0 to a billion");
  return json().get<int32_t>();
}

bool JsonView::BoolOr(bool fallback) const {
  if (!has_value()) return fallback;
  Require(json().is_boolean(), "true or false");
  return json().get<bool>();
}

void JsonView::Fail(std::string_view problem) const {
  throw InputError(
      absl::StrCat(source_, place_.empty() ? "" : ": ", place_, " ", problem));
}

JsonView JsonView::Child(const nlohmann::json* value,
                         std::string_view step) const {
  JsonView child;
  child.value_ = {value_, value};
  child.source_ = source_;
  child.place_ = absl::StrCat(place_, step);
  return child;
}

void JsonView::Require(bool holds, std::string_view kind) const {
  if (!holds) Fail(exists() ? absl::StrCat("must be ", kind) : "is missing");
}

}  // namespace halay::models
