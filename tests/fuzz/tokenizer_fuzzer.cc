// The input's sections are the files of a tokenizer, and a "text" to encode.
// One file is loaded alone, several as a folder.

#include <filesystem>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "models/tokenizer/tokenizer.h"
#include "tests/fuzz/support.h"

namespace halay::fuzz {
namespace {

using models::Tokenizer;

void Encode(const Tokenizer& tokenizer, std::string_view text) {
  constexpr int kLength = 12;
  std::vector<int32_t> ids;
  for (const models::Token& token : tokenizer.TokenizeWithOffsets(text)) {
    Expect(token.id >= 0 && token.id < tokenizer.vocabulary_size(),
           "an id lies in the vocabulary");
    Expect(token.begin >= 0 && token.begin <= token.end &&
               std::cmp_less_equal(token.end, text.size()),
           "a token lies in its text");
    ids.push_back(token.id);
  }
  Expect(tokenizer.Tokenize(text) == ids, "offsets do not change the ids");
  Expect(tokenizer.Encode("a b", text, kLength).ids.size() <= kLength,
         "a pair is cut to its length");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Sections files = SplitSections(Bytes(data, size));
  const std::string_view text = files["text"];
  files.erase("text");
  const Folder folder;
  std::filesystem::path path;
  for (const auto& [name, content] : files) path = folder.Add(name, content);
  if (files.size() != 1) path = folder.path();

  std::unique_ptr<Tokenizer> tokenizer;
  if (!Accepts([&] { tokenizer = Tokenizer::Load(path); })) return 0;
  Expect(std::ssize(tokenizer->Roles()) == tokenizer->vocabulary_size(),
         "every id has a role");
  Accepts([&] { tokenizer->special_tokens(); });
  Accepts([&] { Encode(*tokenizer, text); });
  tokenizer->Save(folder.path(), /*max_length=*/128);
  return 0;
}

}  // namespace halay::fuzz
