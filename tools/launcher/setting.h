// One thing that the user has set: by a flag, in a config file, or in the
// environment.

#ifndef HALAY_TOOLS_LAUNCHER_SETTING_H_
#define HALAY_TOOLS_LAUNCHER_SETTING_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace halay::launcher {

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

struct Setting {
  template <typename Number>
  absl::Status ToNumber(int least, int most, Number& result) const {
    int number = 0;
    if (!absl::SimpleAtoi(value, &number) || number < least || number > most) {
      return Refuse(typed, " must be a whole number from ", least, " to ", most,
                    ", not '", value, "'");
    }
    result = number;
    return absl::OkStatus();
  }
  absl::Status ToBool(bool& result) const;
  absl::Status ToDuration(absl::Duration& result) const;
  absl::Status ToFileName(std::optional<std::string>& result) const;
  // Absolute, because a rank may change its working directory.
  absl::Status ToPath(std::optional<std::string>& result) const;

  std::string name;   // As FindOption takes it.
  std::string typed;  // As messages give it.
  std::string value;  // "1" for a flag that takes none.
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_SETTING_H_
