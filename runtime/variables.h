// Reading environment variables. An empty one counts as unset.

#ifndef HALAY_RUNTIME_VARIABLES_H_
#define HALAY_RUNTIME_VARIABLES_H_

#include <cstdlib>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace halay {

inline std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

inline bool IsSet(const char* name) { return !Variable(name).empty(); }

// Leaves `number` alone if the variable is unset.
inline absl::Status ReadNumber(const char* name, int least, int most,
                               int& number) {
  const std::string_view text = Variable(name);
  if (text.empty() ||
      (absl::SimpleAtoi(text, &number) && number >= least && number <= most)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is \"", text, "\", but must be a whole number from ",
                   least, " to ", most));
}

}  // namespace halay

#endif  // HALAY_RUNTIME_VARIABLES_H_
