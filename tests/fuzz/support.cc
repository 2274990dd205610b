#include "tests/fuzz/support.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "models/input_error.h"

namespace halay::fuzz {
namespace {

bool IsPlainName(std::string_view name) {
  constexpr size_t kLongest = 64;
  return !name.empty() && name.size() <= kLongest && name.front() != '.' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz._") ==
             std::string_view::npos;
}

}  // namespace

void Expect(bool holds, std::string_view promise) {
  if (holds) return;
  std::cerr << "expected that " << promise << "\n";
  std::abort();
}

bool Accepts(absl::FunctionRef<void()> read) {
  try {
    read();
    return true;
  } catch (const models::InputError&) {
    return false;
  }
}

Sections SplitSections(std::string_view input) {
  constexpr std::string_view kOpen = "==> ";
  constexpr std::string_view kClose = " <==\n";
  Sections sections;
  while (input.starts_with(kOpen)) {
    input.remove_prefix(kOpen.size());
    const size_t close = input.find(kClose);
    if (close == std::string_view::npos) break;
    const std::string_view name = input.substr(0, close);
    input.remove_prefix(close + kClose.size());
    const std::string_view content = input.substr(0, input.find("\n==> "));
    if (IsPlainName(name)) sections.emplace(name, content);
    input.remove_prefix(std::min(content.size() + 1, input.size()));
  }
  return sections;
}

Folder::Folder() {
  std::string name =
      std::filesystem::temp_directory_path() / "halay-fuzz-XXXXXX";
  Expect(mkdtemp(name.data()) != nullptr, "a temporary folder can be made");
  path_ = name;
}

Folder::~Folder() { std::filesystem::remove_all(path_); }

std::filesystem::path Folder::Add(std::string_view name,
                                  std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::ofstream stream(file);
  stream << content << std::flush;
  Expect(stream.good(), "a temporary file can be written");
  return file;
}

}  // namespace halay::fuzz
