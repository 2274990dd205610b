// Declares a command's flags, without CLI11, which is slow to compile.

#ifndef HALAY_WORKER_CLI_FLAGS_H_
#define HALAY_WORKER_CLI_FLAGS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace halay::worker {

// Keep products of batch sizes, ranks and steps within 64 bits.
inline constexpr int64_t kLargestCount = 1'000'000'000;
inline constexpr int64_t kLargestBatch = 1'000'000;

struct WholeRange {
  int64_t least = 0;
  int64_t most = kLargestCount;
};

enum class RealRange : uint8_t {
  kAny,
  kNotNegative,
  kPositive,
  kBelowOne,  // From 0.
  kUpToOne,   // From 0.
};

template <typename Value>
using Choices = std::vector<std::pair<std::string, Value>>;

// The parts of --help, in their order.
enum class Section : uint8_t {
  kTask,
  kSteps,
  kOptimizer,
  kMemory,
  kHardware,
  kRun,
  kSquad,
};

struct Flag {
  enum class Arity : uint8_t { kOne, kOptional, kMany };

  // The first of its names, without the dashes.
  std::string name() const { return names.substr(2, names.find(',') - 2); }

  std::string names;  // "--flag", or "--flag,--alias".
  std::string help;
  std::string type_name;
  // Takes each value, and throws models::InputError saying what it expected.
  std::function<void(const std::string&)> take;
  std::function<std::string()> show;  // Empty while there is no value.
  Arity arity = Arity::kOne;
  bool hidden = false;
  Section section = Section::kTask;
};

int64_t ParseWhole(const std::string& text, WholeRange range);
double ParseReal(const std::string& text, RealRange range);
int64_t ParseSize(const std::string& text);  // 2GiB or 1.5GB, in bytes.
bool ParseBoolean(const std::string& text);  // Empty is true.
[[noreturn]] void RefuseValue(const std::string& text,
                              const std::string& expected);

// The values must outlive it. What they hold now is shown as the default. Each
// may be a std::optional.
class Flags {
 public:
  // Where the flags that are added from now on appear.
  void Under(Section section) { section_ = section; }

  Flag& Add(Flag flag) {
    flag.section = section_;
    return flags_.emplace_back(std::move(flag));
  }

  Flag& Text(std::string names, std::string& value, std::string help);
  Flag& Texts(std::string names, std::vector<std::string>& values,
              std::string help);
  // Written --flag, --flag true or --flag=false.
  Flag& Boolean(std::string names, bool& value, std::string help);
  Flag& Size(std::string names, std::optional<int64_t>& bytes,
             std::string help);
  // One that another program's launcher sends, and that means nothing here.
  void Ignored(std::string names);

  template <typename Value>
  Flag& Whole(std::string names, Value& value, WholeRange range,
              std::string help) {
    return Number(
        std::move(names), value, std::move(help), "INT",
        [range](const auto& text) { return ParseWhole(text, range); });
  }

  template <typename Value>
  Flag& Real(std::string names, Value& value, RealRange range,
             std::string help) {
    return Number(std::move(names), value, std::move(help), "FLOAT",
                  [range](const auto& text) { return ParseReal(text, range); });
  }

  template <typename Meaning, typename Value>
  Flag& Choice(std::string names, Value& value, const Choices<Meaning>& choices,
               std::string help) {
    std::string words;
    for (const auto& choice : choices) {
      absl::StrAppend(&words, words.empty() ? "" : "|", choice.first);
    }
    const auto take = [&value, choices, words](const std::string& text) {
      for (const auto& [word, meaning] : choices) {
        if (word != text) continue;
        value = meaning;
        return;
      }
      RefuseValue(text, words);
    };
    const auto show = [&value, choices] {
      for (const auto& [word, meaning] : choices) {
        if (value == meaning) return word;
      }
      return std::string();
    };
    return Add({std::move(names), std::move(help), words, take, show});
  }

  // By any of its names, without the dashes. There must be one.
  const Flag& Named(std::string_view name) const;
  const std::vector<Flag>& all() const { return flags_; }

 private:
  template <typename Value, typename Parse>
  Flag& Number(std::string names, Value& value, std::string help,
               std::string type_name, Parse parse) {
    const auto take = [&value, parse](const std::string& text) {
      using Plain = std::decay_t<decltype(*std::optional(value))>;
      value = static_cast<Plain>(parse(text));
    };
    const auto show = [&value] {
      const std::optional held(value);
      return held ? absl::StrCat(*held) : std::string();
    };
    return Add(
        {std::move(names), std::move(help), std::move(type_name), take, show});
  }

  std::vector<Flag> flags_;
  Section section_ = Section::kTask;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_CLI_FLAGS_H_
