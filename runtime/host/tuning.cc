#include "runtime/host/tuning.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "runtime/variables.h"

namespace halay::host {
namespace {

constexpr const char* kBlockVariable = "HALAY_BLOCK_BYTES";
constexpr const char* kAlgorithmVariable = "HALAY_ALGORITHM";
constexpr size_t kLargestBlock = size_t{64} << 20;
constexpr std::array<std::string_view, 3> kAlgorithms{"auto", "direct",
                                                      "owner"};

template <typename... Pieces>
absl::Status Refuse(const char* name, const Pieces&... allowed) {
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is \"", absl::Utf8SafeCHexEscape(Variable(name)),
                   "\", but must be ", allowed...));
}

}  // namespace

absl::StatusOr<Tuning> Tuning::FromEnvironment() {
  Tuning tuning;
  if (const std::string_view text = Variable(kBlockVariable); !text.empty()) {
    if (!absl::SimpleAtoi(text, &tuning.block_bytes) ||
        tuning.block_bytes == 0 || tuning.block_bytes > kLargestBlock) {
      return Refuse(kBlockVariable, "a number from 1 to ", kLargestBlock);
    }
  }
  if (const std::string_view text = Variable(kAlgorithmVariable);
      !text.empty()) {
    const auto* const name = std::ranges::find(kAlgorithms, text);
    if (name == kAlgorithms.end()) {
      return Refuse(kAlgorithmVariable, "auto, direct or owner");
    }
    tuning.algorithm = static_cast<Algorithm>(name - kAlgorithms.begin());
  }
  return tuning;
}

std::string Tuning::ToString() const {
  return absl::StrCat(kBlockVariable, "=", block_bytes, " ", kAlgorithmVariable,
                      "=", kAlgorithms[static_cast<size_t>(algorithm)]);
}

}  // namespace halay::host
