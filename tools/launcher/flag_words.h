// Splits a command line into flags and their values.

#ifndef HALAY_TOOLS_LAUNCHER_FLAG_WORDS_H_
#define HALAY_TOOLS_LAUNCHER_FLAG_WORDS_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace halay::launcher {

struct NameAndValue {
  std::string name;
  std::optional<std::string> value;
};

// Takes NAME or NAME=VALUE.
NameAndValue SplitAtEquals(std::string_view word);

// Takes FLAG=VALUE, FLAG VALUE or FLAG from the front of `words`, for a caller
// that does not know which flags have values: no word that begins with -- is
// taken for one. REQUIRES: `words` is not empty.
NameAndValue TakeFlag(std::span<const std::string>& words);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_FLAG_WORDS_H_
