#include "tools/launcher/config_file.h"

#include <utility>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tools/launcher/option_table.h"
#include "tools/launcher/small_file.h"
#include "yaml-cpp/yaml.h"

namespace halay::launcher {
namespace {

class Reader {
 public:
  explicit Reader(std::string path) : path_(std::move(path)) {}

  absl::StatusOr<std::vector<Setting>> Read(const YAML::Node& document) && {
    if (!document.IsMap() && !document.IsNull()) {
      return Refuse(path_, " must hold sections of keys, such as 'params:'");
    }
    for (const auto& section : document) {
      const std::string name = section.first.Scalar();
      if (!section.second.IsMap()) {
        AddLoose(section.first, section.second);
        continue;
      }
      for (const auto& entry : section.second) {
        Add(absl::StrCat(name, ".", entry.first.Scalar()), entry.first,
            entry.second);
      }
    }
    if (!status_.ok()) return status_;
    return std::move(settings_);
  }

 private:
  std::string Place(const std::string& name, const YAML::Node& key) const {
    return absl::StrCat(absl::Utf8SafeCHexEscape(name), " (", path_, ":",
                        key.Mark().line + 1, ")");
  }

  void Add(const std::string& name, const YAML::Node& key,
           const YAML::Node& value) {
    if (value.IsNull()) return;
    if (!value.IsScalar() && FindOption(name) != nullptr) {
      status_.Update(Refuse(Place(name, key), " must be a single value"));
    }
    settings_.push_back({name, Place(name, key), value.Scalar()});
  }

  // Outside the sections nothing has a meaning, whatever it is called.
  void AddLoose(const YAML::Node& key, const YAML::Node& value) {
    if (value.IsNull()) return;
    const std::string place = Place(key.Scalar(), key);
    // Without a space after its colon, a section's only key reads as text.
    if (absl::StrContains(value.Scalar(), ':')) {
      status_.Update(Refuse(place, " must hold lines of 'KEY: VALUE'"));
    }
    settings_.push_back({.typed = place});
  }

  const std::string path_;
  std::vector<Setting> settings_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<std::vector<Setting>> ReadConfigFile(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadSmallFile(path);
  if (!text.ok()) return text.status();
  // The parser would see one line, and a comment would hide all of it.
  if (absl::StrContains(*text, '\r') && !absl::StrContains(*text, '\n')) {
    return Refuse(path, " ends its lines with CR; use LF or CRLF");
  }
  try {
    return Reader(path).Read(YAML::Load(*text));
  } catch (const YAML::Exception& error) {
    return Refuse(path, ":", error.mark.line + 1,
                  " is not YAML: ", absl::Utf8SafeCHexEscape(error.msg),
                  absl::StrContains(*text, "\n\t")
                      ? "; indent with spaces, not tabs"
                      : "");
  }
}

}  // namespace halay::launcher
