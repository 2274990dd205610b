#include "models/tokenizer/tokenizer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "models/input_error.h"
#include "models/tokenizer/added_tokens.h"
#include "models/tokenizer/folder_format.h"
#include "models/tokenizer/normalizer.h"
#include "models/tokenizer/pipeline.h"
#include "models/tokenizer/rewriting.h"
#include "models/tokenizer/subword_model.h"
#include "models/tokenizer/unicode.h"
#include "models/tokenizer/word_splitter.h"

namespace halay::models {
namespace {

// How many tokens of each of two texts fit in `room`. The shorter text gets up
// to half; if they are equally long, the first counts as the shorter.
std::pair<size_t, size_t> ShareRoom(size_t first, size_t second, size_t room) {
  const size_t shorter = std::min({first, second, room / 2});
  const size_t longer = std::min(std::max(first, second), room - shorter);
  return first <= second ? std::pair(shorter, longer)
                         : std::pair(longer, shorter);
}

AddedTokenFinder MakeFinder(const Pipeline& pipeline, bool normalized) {
  std::vector<AddedToken> tokens;
  for (const AddedToken& token : pipeline.added_tokens) {
    if (token.normalized != normalized) continue;
    tokens.push_back(token);
    if (normalized) {
      tokens.back().content =
          Normalize(pipeline.normalizer, token.content, nullptr);
    }
  }
  // Of tokens that are normalized to the same text, a special one wins.
  std::ranges::stable_partition(tokens, &AddedToken::special);
  return {std::move(tokens), pipeline.split_special_tokens};
}

int32_t LargestId(const Pipeline& pipeline) {
  int32_t largest = pipeline.model->unknown_id();
  for (const Piece& piece : pipeline.vocabulary) {
    // A blank line at the end of vocab.txt needs no row in the model.
    if (!piece.text.empty()) largest = std::max(largest, piece.id);
  }
  for (const AddedToken& token : pipeline.added_tokens) {
    largest = std::max(largest, token.id);
  }
  for (const Frame* frame : {&pipeline.single, &pipeline.pair}) {
    for (const auto* ids : {&frame->before, &frame->between, &frame->after}) {
      for (const int32_t id : *ids) largest = std::max(largest, id);
    }
  }
  return largest;
}

// Moves the tokens of a normalized text to their places in `text`.
void TraceBack(const Origins& origins, std::string_view text,
               std::span<Token> tokens) {
  for (Token& token : tokens) {
    token.begin = origins[token.begin];
    token.end = origins[token.end - 1] + 1;
    while (std::cmp_less(token.end, text.size()) &&
           unicode::IsContinuation(text[token.end])) {
      ++token.end;
    }
  }
}

void CheckText(std::string_view text) {
  // Offsets have 31 bits, and normalization can make a text 11 times as long.
  constexpr size_t kLongest = std::numeric_limits<int32_t>::max() / 16;
  if (text.size() > kLongest) {
    throw InputError(absl::StrCat(
        "a text has ", text.size(),
        " bytes; the most that a tokenizer takes at once is ", kLongest));
  }
  if (const size_t bad = unicode::FindInvalid(text);
      bad != std::string_view::npos) {
    throw InputError(
        absl::StrCat("a text is not valid UTF-8 at its byte ", bad + 1));
  }
}

class PipelineTokenizer final : public Tokenizer {
 public:
  explicit PipelineTokenizer(Pipeline pipeline)
      : pipeline_(std::move(pipeline)),
        raw_tokens_(MakeFinder(pipeline_, /*normalized=*/false)),
        normalized_tokens_(MakeFinder(pipeline_, /*normalized=*/true)),
        vocabulary_size_(LargestId(pipeline_) + 1) {}

  Encoding Encode(std::string_view first,
                  std::optional<std::string_view> second,
                  int max_length) const override {
    const Frame& frame = second ? pipeline_.pair : pipeline_.single;
    if (std::cmp_less(max_length, frame.size())) {
      throw InputError(absl::StrCat("a length of ", max_length,
                                    " tokens has no room for the ",
                                    frame.size(), " special tokens"));
    }
    const std::vector<int32_t> first_ids = Tokenize(first);
    const std::vector<int32_t> second_ids = Tokenize(second.value_or(""));
    const auto [first_kept, second_kept] = ShareRoom(
        first_ids.size(), second_ids.size(), max_length - frame.size());

    Encoding encoding;
    encoding.truncated =
        first_kept < first_ids.size() || second_kept < second_ids.size();
    encoding.ids.reserve(frame.size() + first_kept + second_kept);
    const auto append = [&](std::span<const int32_t> ids) {
      encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
    };
    append(frame.before);
    append(Cut(first_ids, first_kept));
    append(frame.between);
    const size_t second_start = encoding.ids.size();
    append(Cut(second_ids, second_kept));
    append(frame.after);
    encoding.second_segment = static_cast<int32_t>(
        frame.second_has_own_type ? second_start : encoding.ids.size());
    return encoding;
  }

  std::vector<int32_t> Tokenize(std::string_view text) const override {
    const std::vector<Token> tokens = Split(text, /*origins=*/nullptr);
    std::vector<int32_t> ids(tokens.size());
    std::ranges::transform(tokens, ids.begin(), &Token::id);
    return ids;
  }

  std::vector<Token> TokenizeWithOffsets(std::string_view text) const override {
    Origins origins;
    return Split(text, &origins);
  }

  SpecialTokens special_tokens() const override {
    const Frame& frame = pipeline_.pair;
    if (frame.before.empty() || frame.after.empty()) {
      throw InputError(
          "the tokenizer puts no tokens such as [CLS] and [SEP] around a pair "
          "of texts");
    }
    return {.start = frame.before.front(),
            .separator = frame.after.back(),
            .mask = pipeline_.mask_id,
            .padding = pipeline_.padding_id,
            .two_segments = frame.second_has_own_type};
  }

  std::vector<TokenRole> Roles() const override {
    std::vector<TokenRole> roles(vocabulary_size_, TokenRole::kSpecial);
    // Without marks, nothing shows where a word starts.
    const bool has_words = pipeline_.splitter != WordSplitter::kUnmarkedWords;
    for (const Piece& piece : pipeline_.vocabulary) {
      if (piece.text.empty() || piece.id == pipeline_.model->unknown_id())
        continue;
      roles[piece.id] = has_words && pipeline_.model->ContinuesWord(piece.text)
                            ? TokenRole::kContinuesWord
                            : TokenRole::kStartsWord;
    }
    for (const AddedToken& token : pipeline_.added_tokens) {
      roles[token.id] =
          token.special ? TokenRole::kSpecial : TokenRole::kStartsWord;
    }
    for (const auto* ids : {&pipeline_.pair.before, &pipeline_.pair.after}) {
      for (const int32_t id : *ids) roles[id] = TokenRole::kSpecial;
    }
    return roles;
  }

  bool is_word_piece() const override { return pipeline_.is_word_piece; }

  int32_t vocabulary_size() const override { return vocabulary_size_; }

  int64_t max_length() const override { return pipeline_.max_length; }

  void Save(const std::filesystem::path& folder,
            int max_length) const override {
    WritePipeline(pipeline_, max_length, folder);
  }

 private:
  std::span<const int32_t> Cut(std::span<const int32_t> ids,
                               size_t kept) const {
    return pipeline_.truncate_left ? ids.last(kept) : ids.first(kept);
  }

  // Without `origins` to work in, the tokens' offsets mean nothing.
  std::vector<Token> Split(std::string_view text, Origins* origins) const {
    CheckText(text);
    std::vector<Token> tokens;
    tokens.reserve(text.size() / 3);
    const auto encode_words = [&](std::string_view words, int32_t offset) {
      EncodeWords(words, offset, pipeline_.splitter, *pipeline_.model, tokens);
    };
    const auto encode_raw = [&](std::string_view raw, int32_t offset) {
      const size_t before = tokens.size();
      if (origins != nullptr) {
        origins->resize(raw.size());
        std::iota(origins->begin(), origins->end(), offset);
      }
      normalized_tokens_.Encode(Normalize(pipeline_.normalizer, raw, origins),
                                encode_words, tokens);
      if (origins != nullptr)
        TraceBack(*origins, text, std::span(tokens).subspan(before));
    };
    raw_tokens_.Encode(text, encode_raw, tokens);
    return tokens;
  }

  Pipeline pipeline_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  int32_t vocabulary_size_;
};

}  // namespace

std::unique_ptr<Tokenizer> Tokenizer::Load(const std::filesystem::path& path) {
  // As in a model's config. Tables are sized by the largest id.
  constexpr int32_t kLargestVocabulary = 1 << 24;
  auto tokenizer = std::make_unique<PipelineTokenizer>(ReadPipeline(path));
  if (tokenizer->vocabulary_size() > kLargestVocabulary) {
    throw InputError(absl::StrCat("the tokenizer in ", path.string(),
                                  " has the id ",
                                  tokenizer->vocabulary_size() - 1,
                                  "; ids must be below ", kLargestVocabulary));
  }
  return tokenizer;
}

}  // namespace halay::models
