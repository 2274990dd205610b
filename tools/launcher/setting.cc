#include "tools/launcher/setting.h"

#include <filesystem>
#include <system_error>

#include "absl/strings/match.h"

namespace halay::launcher {

absl::Status Setting::ToBool(bool& result) const {
  if (absl::SimpleAtob(value, &result)) return absl::OkStatus();
  result = absl::EqualsIgnoreCase(value, "on");  // YAML has these too.
  if (result || absl::EqualsIgnoreCase(value, "off")) return absl::OkStatus();
  return Refuse(typed, " must be true, false, 1 or 0, not '", value, "'");
}

absl::Status Setting::ToDuration(absl::Duration& result) const {
  double seconds = 0;
  if (!absl::SimpleAtod(value, &seconds) || !(seconds >= 0)) {
    return Refuse(typed, " must be zero or more seconds, not '", value, "'");
  }
  result = absl::Seconds(seconds);
  return absl::OkStatus();
}

absl::Status Setting::ToFileName(std::optional<std::string>& result) const {
  result = value;
  return value.empty() ? Refuse(typed, " needs a file") : absl::OkStatus();
}

absl::Status Setting::ToPath(std::optional<std::string>& result) const {
  std::error_code error;
  result = std::filesystem::absolute(value, error);
  if (error) return Refuse(typed, " needs a file, not '", value, "'");
  return absl::OkStatus();
}

}  // namespace halay::launcher
