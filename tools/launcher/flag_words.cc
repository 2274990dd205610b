#include "tools/launcher/flag_words.h"

namespace halay::launcher {

NameAndValue SplitAtEquals(std::string_view word) {
  const size_t equals = word.find('=');
  NameAndValue split = {.name = std::string(word.substr(0, equals))};
  if (equals != std::string_view::npos) split.value = word.substr(equals + 1);
  return split;
}

NameAndValue TakeFlag(std::span<const std::string>& words) {
  NameAndValue flag = SplitAtEquals(words.front());
  words = words.subspan(1);
  if (!flag.value && !words.empty() && !words.front().starts_with("--")) {
    flag.value = words.front();
    words = words.subspan(1);
  }
  return flag;
}

}  // namespace halay::launcher
