#include "coordinator/printable.h"

#include <utf8proc.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace halay::coordinator {
namespace {

bool IsVisible(utf8proc_int32_t character) {
  const utf8proc_category_t category = utf8proc_category(character);
  return category != UTF8PROC_CATEGORY_CC && category != UTF8PROC_CATEGORY_CF &&
         category != UTF8PROC_CATEGORY_ZL && category != UTF8PROC_CATEGORY_ZP;
}

}  // namespace

std::string Printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const auto* const first =
        reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t length =
        utf8proc_iterate(first, std::ssize(bytes), &character);
    if (length > 0 && IsVisible(character)) {
      text += bytes.substr(0, length);
      bytes.remove_prefix(length);
    } else {
      absl::StrAppend(&text, "\\x", absl::Hex(*first, absl::kZeroPad2));
      bytes.remove_prefix(1);
    }
  }
  return text;
}

}  // namespace halay::coordinator
