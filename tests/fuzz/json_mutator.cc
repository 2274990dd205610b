// Most changes to the bytes of JSON end at its parser. These replace one whole
// value, so that they reach the code behind it. They work on any text with JSON
// in it.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "tests/fuzz/support.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

constexpr auto kOddValues =
    std::to_array<std::string_view>({"null",
                                     "true",
                                     "false",
                                     "0",
                                     "1",
                                     "-1",
                                     "0.5",
                                     "1e300",
                                     "-1e300",
                                     "1e-320",
                                     "16777216",
                                     "999999999",
                                     "2147483648",
                                     "4611686018427387903",
                                     "9223372036854775807",
                                     "18446744073709551615",
                                     "[]",
                                     "[0]",
                                     "{}",
                                     R"("")",
                                     R"(" ")",
                                     R"("auto")",
                                     R"("nan")",
                                     R"("\u0000")",
                                     R"("\ufdfa\u0301")"});

// Of the string, list, object or bare word that `text` begins with.
size_t ValueLength(std::string_view text) {
  if (text.find_first_of("\"[{") != 0) return text.find_first_of(",]}\n");
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    if (depth == 0) return i + 1;
  }
  return text.size();
}

// Where the keys and values start.
std::vector<size_t> Starts(std::string_view text) {
  std::vector<size_t> starts;
  for (size_t at = text.find_first_of(":,[{"); at < text.size();
       at = text.find_first_of(":,[{", at)) {
    at = text.find_first_not_of(" \n", at + 1);
    if (at < text.size()) starts.push_back(at);
  }
  return starts;
}

std::string Replacement(std::string value, std::string_view other,
                        std::minstd_rand& random) {
  constexpr size_t kDeepest = 4000;
  constexpr size_t kRoomToGrow = 16;
  const size_t choice = random() % 100;
  if (choice < 35) return std::string(kOddValues[random() % kOddValues.size()]);
  if (choice < 65) return std::string(other);
  if (choice < 75) return value + "," + value;
  if (choice < 76) {
    const size_t depth = random() % 2 == 0 ? 1 : kDeepest;
    return std::string(depth, '[') + value + std::string(depth, ']');
  }
  const size_t size = value.size();
  value.resize(size + kRoomToGrow);
  value.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(value.data()), size,
                                value.size()));
  return value;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                          size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  const std::string_view text = halay::fuzz::Bytes(data, size);
  const std::vector<size_t> starts = Starts(text);
  if (starts.empty() || random() % 3 == 0) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  const auto any_value = [&] {
    const std::string_view rest = text.substr(starts[random() % starts.size()]);
    return rest.substr(0, ValueLength(rest));
  };
  const std::string_view value = any_value();
  std::string changed(text);
  changed.replace(value.data() - text.data(), value.size(),
                  Replacement(std::string(value), any_value(), random));
  if (changed.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::ranges::copy(changed, data);
  return changed.size();
}
