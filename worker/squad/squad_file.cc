#include "worker/squad/squad_file.h"

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "models/files/json_file.h"
#include "models/tokenizer/unicode.h"
#include "worker/data/byte_reader.h"
#include "worker/data/line_reader.h"
#include "worker/data/messages.h"
#include "worker/data/unicode.h"

namespace halay::worker {
namespace {

using Json = nlohmann::json;

// Null counts as absent: tables write it where a row has no value.
const Json* Find(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

std::string Spelling(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

// `start` counts code points.
std::optional<int32_t> Locate(std::string_view context, std::string_view text,
                              double start) {
  if (start < 0 || start > static_cast<double>(context.size())) {
    return std::nullopt;
  }
  size_t begin = 0;
  for (auto left = static_cast<int64_t>(start);
       left > 0 && begin < context.size(); --left) {
    models::unicode::Next(context, begin);
  }
  if (!context.substr(begin).starts_with(text)) return std::nullopt;
  return static_cast<int32_t>(begin);
}

// What a list holds. An item is an article, a paragraph or a row.
enum class Holding : uint8_t { kOther, kItems, kParagraphs };

Holding HoldingOf(const Json& key, size_t depth) {
  const auto& name = key.get_ref<const std::string&>();
  if (name == "paragraphs") return Holding::kParagraphs;
  return name == "data" && depth == 1 ? Holding::kItems : Holding::kOther;
}

class Collector {
 public:
  explicit Collector(const std::filesystem::path& path) : file_{.path = path} {}

  // `line` is 0 for a whole file.
  void AddDocument(std::string_view text, int64_t line) {
    line_ = line;
    const std::string source = absl::StrCat(
        file_.path.string(), line > 0 ? absl::StrCat(", line ", line) : "");
    models::RejectDeepJson(text, source);
    // Articles, paragraphs and rows are taken as they come. Parsed whole, the
    // training set would cost every rank several times its size, and after each
    // object the parser goes through all that it has kept of the list.
    using Event = Json::parse_event_t;
    std::vector<Holding> lists;      // By depth.
    Holding next = Holding::kItems;  // If a list starts now.
    const auto take = [&](size_t depth, Event event, Json& value) {
      if (event == Event::array_start || event == Event::object_start) {
        lists.resize(depth);
        lists.push_back(event == Event::array_start ? next : Holding::kOther);
      }
      next = event == Event::key ? HoldingOf(value, depth) : Holding::kOther;
      if (event != Event::object_end || depth == 0) return true;
      if (lists[depth - 1] == Holding::kParagraphs) {
        AddParagraph(value);
      } else if (lists[depth - 1] == Holding::kItems ||
                 value.contains("paragraphs")) {
        AddItem(value);
      } else {
        return true;
      }
      return false;
    };
    Json rest = Json::parse(text, take, /*allow_exceptions=*/false);
    // For its message.
    if (rest.is_discarded()) rest = models::ParseJson(text, source);
    if (const Json* version = Find(rest, "version")) {
      const std::string name = Spelling(*version);
      if (name.ends_with("2.0")) file_.version = SquadVersion::kV2;
      if (name.ends_with("1.1") && !file_.version) {
        file_.version = SquadVersion::kV1;
      }
    }
    if (!rest.is_array() && !rest.contains("data")) {
      AddItem(rest);
      return;
    }
    for (const Json& item : rest.is_array() ? rest : List(rest, "data")) {
      AddItem(item);
    }
  }

  SquadFile Finish() && {
    if (file_.questions.empty()) FailFile(file_.path, "there is no question");
    if (!file_.has_answers) {
      file_.unanswerable = 0;
    } else if (first_unlabelled_) {
      file_.Fail(file_.questions[*first_unlabelled_],
                 "'answers' is missing, though other questions have it; an "
                 "empty list marks a question as unanswerable");
    }
    if (file_.unanswerable > 0) file_.version = SquadVersion::kV2;
    if (file_.has_answers && !file_.version) file_.version = SquadVersion::kV1;
    file_.contexts.resize(contexts_.size());
    while (!contexts_.empty()) {
      auto entry = contexts_.extract(contexts_.begin());
      file_.contexts[entry.mapped()] = std::move(entry.key());
    }
    return std::move(file_);
  }

 private:
  [[noreturn]] void Fail(std::string_view cause) const {
    std::string place;
    if (id_) {
      place = absl::StrCat("question ", Excerpt(*id_), ": ");
    } else if (line_ == 0 && !file_.questions.empty()) {
      place = absl::StrCat("after question ",
                           Excerpt(file_.questions.back().id), ": ");
    }
    if (line_ > 0) FailLine(file_.path, line_, absl::StrCat(place, cause));
    FailFile(file_.path, absl::StrCat(place, cause));
  }

  const Json& Member(const Json& object, const char* key) const {
    const Json* value = Find(object, key);
    if (value == nullptr) Fail(absl::StrCat("'", key, "' is missing"));
    return *value;
  }

  const Json& List(const Json& object, const char* key) const {
    const Json& value = Member(object, key);
    if (!value.is_array()) Fail(absl::StrCat("'", key, "' must be a list"));
    return value;
  }

  // An id, or an answer such as a year, may have been written as a number.
  std::string Text(const Json& value, const char* key) const {
    if (!value.is_string() && !value.is_number()) {
      Fail(absl::StrCat("'", key, "' must be a text"));
    }
    return Spelling(value);
  }

  void AddItem(const Json& item) {
    if (item.contains("paragraphs")) {
      for (const Json& each : List(item, "paragraphs")) AddParagraph(each);
    } else if (item.contains("qas")) {
      AddParagraph(item);
    } else if (item.contains("question") || item.contains("context")) {
      AddQuestion(item, item);
    } else {
      Fail(
          "expected SQuAD's 'data' with 'paragraphs', or rows with 'question' "
          "and 'context'");
    }
  }

  void AddParagraph(const Json& paragraph) {
    for (const Json& each : List(paragraph, "qas")) {
      AddQuestion(paragraph, each);
    }
  }

  void AddQuestion(const Json& paragraph, const Json& item) {
    const Json* id = Find(item, "id");
    id_ = id != nullptr ? Text(*id, "id")
                        : absl::StrCat(file_.questions.size() + 1);
    const auto& [context, number] =
        *contexts_
             .try_emplace(Text(Member(paragraph, "context"), "context"),
                          static_cast<int32_t>(contexts_.size()))
             .first;
    Question question = {.id = *id_,
                         .text = Text(Member(item, "question"), "question"),
                         .context = number};
    const Json* answers = Find(item, "answers");
    const bool impossible = IsImpossible(item);
    if (!impossible && answers != nullptr) {
      question.answers = ReadAnswers(*answers, context);
      // Some data sets mark a question as unanswerable by an empty text.
      std::erase_if(question.answers,
                    [](const GoldAnswer& each) { return each.text.empty(); });
    } else if (!impossible && !first_unlabelled_) {
      first_unlabelled_ = file_.questions.size();
    }
    if (impossible || !question.answers.empty()) file_.has_answers = true;
    if (question.answers.empty()) ++file_.unanswerable;
    file_.questions.push_back(std::move(question));
    id_.reset();
  }

  bool IsImpossible(const Json& item) {
    const Json* flag = Find(item, "is_impossible");
    if (flag == nullptr) return false;
    if (!flag->is_boolean()) Fail("'is_impossible' must be true or false");
    file_.version = SquadVersion::kV2;
    return flag->get<bool>();
  }

  // A list of objects, or Hugging Face's object of lists.
  std::vector<GoldAnswer> ReadAnswers(const Json& answers,
                                      std::string_view context) const {
    std::vector<GoldAnswer> read;
    if (answers.is_array()) {
      for (const Json& answer : answers) {
        if (!answer.is_object()) {
          Fail("an answer must be an object with 'text' and 'answer_start'");
        }
        read.push_back(ReadAnswer(Member(answer, "text"),
                                  Find(answer, "answer_start"), context));
      }
      return read;
    }
    if (!answers.is_object()) Fail("'answers' must be a list");
    const Json& texts = List(answers, "text");
    const Json* starts = Find(answers, "answer_start");
    if (starts != nullptr &&
        List(answers, "answer_start").size() != texts.size()) {
      Fail("'text' and 'answer_start' are lists of different lengths");
    }
    for (size_t i = 0; i < texts.size(); ++i) {
      read.push_back(ReadAnswer(
          texts[i], starts != nullptr ? &(*starts)[i] : nullptr, context));
    }
    return read;
  }

  GoldAnswer ReadAnswer(const Json& text, const Json* start,
                        std::string_view context) const {
    GoldAnswer answer = {.text = Text(text, "text")};
    if (start == nullptr || start->is_null()) return answer;
    double offset = 0;
    if (start->is_structured() ||
        !absl::SimpleAtod(Spelling(*start), &offset) ||
        offset != std::floor(offset)) {
      Fail("'answer_start' must be a whole number");
    }
    answer.begin = Locate(context, answer.text, offset);
    if (!answer.begin) {  // The offset may not count the space before the text.
      answer.text = std::string(Trim(answer.text));
      answer.begin = Locate(context, answer.text, offset);
    }
    return answer;
  }

  SquadFile file_;
  std::unordered_map<std::string, int32_t> contexts_;  // With their numbers.
  std::optional<size_t> first_unlabelled_;
  // What is being read.
  int64_t line_ = 0;
  std::optional<std::string> id_;
};

}  // namespace

SquadFile SquadFile::Read(const std::filesystem::path& path) {
  LineReader lines(path);
  if (FormatExtension(path) == ".parquet") {
    FailFile(path, "questions are read from JSON; save these as JSON Lines");
  }
  const auto next_filled = [&](Line& line) {
    while (lines.Next(line)) {
      if (!Trim(line.text).empty()) return true;
    }
    return false;
  };
  Line first;
  Line line;
  Collector collector(path);
  if (!next_filled(first)) FailFile(path, "the file is empty");
  if (!next_filled(line)) {
    collector.AddDocument(first.text, 0);
  } else if (Json::accept(first.text)) {
    collector.AddDocument(first.text, first.number);
    do {
      collector.AddDocument(line.text, line.number);
    } while (next_filled(line));
  } else {
    // The blank lines are put back, for the line numbers in messages.
    std::string text = std::string(first.number - 1, '\n') + first.text;
    text.append(line.number - first.number - 1, '\n');
    do {
      absl::StrAppend(&text, "\n", line.text);
    } while (lines.Next(line));
    collector.AddDocument(text, 0);
  }
  SquadFile file = std::move(collector).Finish();
  file.encoding_note = lines.EncodingNote();
  return file;
}

void SquadFile::Fail(const Question& question, const std::string& cause) const {
  FailFile(path, absl::StrCat("question ", Excerpt(question.id), ": ", cause));
}

}  // namespace halay::worker
