#include "models/tokenizer/normalizer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "models/input_error.h"
#include "models/tokenizer/rewriting.h"
#include "models/tokenizer/unicode.h"

namespace halay::models {
namespace {

// Unicode's own rules make a text at most 11 times as long. A file's rules can
// feed on each other's results, and so fill any memory.
void CheckGrowth(std::string_view before, std::string_view after) {
  constexpr size_t kMostTimes = 64;
  constexpr size_t kAlwaysAllowed = 4096;
  constexpr size_t kLastOffset = std::numeric_limits<int32_t>::max();
  if (after.size() >
      std::clamp(kMostTimes * before.size(), kAlwaysAllowed, kLastOffset)) {
    throw InputError(absl::StrCat(
        "the normalizer in tokenizer.json makes a text of ", before.size(),
        " bytes ", after.size(), " bytes long or more; check its rules"));
  }
}

// Copies `text`, but has `replace` write in place of each character that
// `selects` accepts.
std::string Rewrite(std::string_view text, Origins* origins, auto selects,
                    auto replace) {
  const auto is_kept_ascii = [&](unsigned char byte) {
    return unicode::IsAscii(byte) && !selects(byte);
  };
  Rewriting result(text, origins);
  size_t copied = 0;
  for (size_t end = 0; end < text.size();) {
    // A loop of its own keeps the offset in a register.
    const size_t start =
        std::find_if_not(text.begin() + end, text.end(), is_kept_ascii) -
        text.begin();
    if (start == text.size()) break;
    end = start;
    const char32_t c = unicode::Next(text, end);
    if (!selects(c)) continue;
    result.Copy(copied, start);
    replace(c, result.text());
    result.Attribute(start);
    copied = end;
  }
  result.Copy(copied, text.size());
  return result.Finish();
}

std::string Drop(std::string_view text, Origins* origins,
                 bool (*is_mark)(char32_t)) {
  return Rewrite(
      text, origins,
      [&](char32_t c) { return !unicode::IsAscii(c) && is_mark(c); },
      [](char32_t, std::string&) {});
}

// A double-array trie (in the layout of darts-clone) whose values are offsets
// of NUL-terminated replacements. libsentencepiece takes the longest rule that
// matches, and `tokenizers` the shortest within a grapheme, so the former
// cannot stand in for this.
class CharacterMap {
 public:
  CharacterMap(std::vector<uint32_t> units, std::string_view replacements)
      : units_(std::move(units)), replacements_(replacements) {}

  std::string operator()(std::string_view text, Origins* origins) const {
    constexpr size_t kLongestWholeGrapheme = 5;
    Rewriting result(text, origins);
    // The new characters take the places of the old ones in turn.
    const auto replace = [&](size_t start, size_t end) {
      const auto replacement = Find(text.substr(start, end - start));
      if (!replacement) return false;
      for (size_t offset = 0; offset < replacement->size();) {
        unicode::Append(unicode::Next(*replacement, offset), result.text());
        result.Attribute(start);
        size_t next = start;
        unicode::Next(text, next);
        if (next < end) start = next;
      }
      CheckGrowth(text, result.text());
      return true;
    };
    for (size_t first = 0, last = 0; last < text.size(); first = last) {
      last += unicode::GraphemeLength(text.substr(first));
      if (last - first <= kLongestWholeGrapheme && replace(first, last))
        continue;
      for (size_t start = first, end = first; end < last; start = end) {
        unicode::Next(text, end);
        if (!replace(start, end)) result.Copy(start, end);
      }
    }
    return result.Finish();
  }

 private:
  static uint32_t Offset(uint32_t unit) {
    return (unit >> 10U) << ((unit & 0x200U) >> 6U);
  }
  static uint32_t Label(uint32_t unit) { return unit & 0x800000FFU; }
  static bool HasValue(uint32_t unit) { return (unit & 0x100U) != 0; }

  // The replacement for the shortest prefix of `text` that has one.
  std::optional<std::string_view> Find(std::string_view text) const {
    uint32_t node = Offset(units_[0]);
    for (const char byte : text) {
      const auto label = static_cast<unsigned char>(byte);
      node ^= label;
      if (label == 0 || node >= units_.size()) break;
      const uint32_t unit = units_[node];
      node ^= Offset(unit);
      if (Label(unit) != label || node >= units_.size()) break;
      if (!HasValue(unit)) continue;
      const uint32_t start = units_[node] & 0x7FFFFFFFU;
      if (start >= replacements_.size() ||
          unicode::IsContinuation(replacements_[start])) {
        break;
      }
      return &replacements_[start];
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

std::string Normalize(const Normalizer& normalizer, std::string_view text,
                      Origins* origins) {
  if (normalizer.empty()) return std::string(text);
  const std::string_view original = text;
  std::string result;
  for (const NormalizerStep& step : normalizer) {
    result = step(text, origins);
    CheckGrowth(original, result);
    text = result;
  }
  return result;
}

std::string CleanText(std::string_view text, Origins* origins) {
  return Rewrite(
      text, origins,
      [](char32_t c) {
        return (c < ' ' || c > '~') &&
               (unicode::IsControl(c) || unicode::IsSpace(c));
      },
      [](char32_t c, std::string& result) {
        if (!unicode::IsControl(c)) result += ' ';
      });
}

std::string SpaceOutChinese(std::string_view text, Origins* origins) {
  return Rewrite(
      text, origins,
      [](char32_t c) { return !unicode::IsAscii(c) && unicode::IsChinese(c); },
      [](char32_t c, std::string& result) {
        result += ' ';
        unicode::Append(c, result);
        result += ' ';
      });
}

std::string DropMarks(std::string_view text, Origins* origins) {
  return Drop(text, origins, unicode::IsMark);
}

std::string DropNonspacingMarks(std::string_view text, Origins* origins) {
  return Drop(text, origins, unicode::IsNonspacingMark);
}

std::string CollapseSpaces(std::string_view text, Origins* origins) {
  Rewriting result(text, origins);
  size_t copied = 0;
  for (size_t i = 1; i < text.size(); ++i) {
    // One test, because a branch on each space is mispredicted.
    if (((text[i - 1] ^ ' ') | (text[i] ^ ' ')) != 0) continue;
    result.Copy(copied, i - 1);
    copied = i;
  }
  result.Copy(copied, text.size());
  return result.Finish();
}

NormalizerStep MakeReplacement(std::string from, std::string to) {
  return [from = std::move(from), to = std::move(to)](std::string_view text,
                                                      Origins* origins) {
    Rewriting result(text, origins);
    size_t copied = 0;
    for (size_t found = text.find(from); found != std::string_view::npos;
         found = text.find(from, copied)) {
      result.Copy(copied, found);
      copied = found + from.size();
      size_t last = copied;
      unicode::Previous(text, last);
      result.text() += to;
      result.Attribute(last);
      CheckGrowth(text, result.text());
    }
    result.Copy(copied, text.size());
    return result.Finish();
  };
}

NormalizerStep MakeCharacterMap(std::string_view precompiled) {
  uint32_t trie_bytes = 0;
  if (precompiled.size() < sizeof(trie_bytes)) return {};
  std::memcpy(&trie_bytes, precompiled.data(), sizeof(trie_bytes));
  precompiled.remove_prefix(sizeof(trie_bytes));
  if (trie_bytes < sizeof(uint32_t) || trie_bytes > precompiled.size()) {
    return {};
  }
  const std::string_view replacements = precompiled.substr(trie_bytes);
  if (unicode::FindInvalid(replacements) != std::string_view::npos) return {};
  std::vector<uint32_t> units(trie_bytes / sizeof(uint32_t));
  std::memcpy(units.data(), precompiled.data(),
              units.size() * sizeof(uint32_t));
  return CharacterMap(std::move(units), replacements);
}

}  // namespace halay::models
