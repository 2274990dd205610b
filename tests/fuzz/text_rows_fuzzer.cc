// The input has a section that is a table. A section "text_columns" gives that
// flag's one value, and a section "unlabelled" reads as for prediction.

#include <set>
#include <string>

#include "tests/fuzz/support.h"
#include "worker/data/label_set.h"
#include "worker/data/text_rows.h"
#include "worker/data/unicode.h"

namespace halay::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Sections files = SplitSections(Bytes(data, size));
  worker::ColumnChoice columns;
  if (const auto flag = files.extract("text_columns")) {
    columns.text_columns.emplace_back(flag.mapped());
  }
  columns.labelled = files.erase("unlabelled") == 0;
  if (files.empty()) return 0;
  const auto& [name, table] = *files.begin();
  if (table.starts_with("PAR1")) return 0;  // Arrow parses Parquet.

  const Folder folder;
  std::set<std::string> labels;
  const auto visit = [&](const worker::TextRow& row) {
    Expect(worker::IsUtf8(row.first) && worker::IsUtf8(row.second.value_or("")),
           "texts are UTF-8");
    Expect(!columns.labelled || !row.label.empty(), "a row has a label");
    labels.insert(row.label);
  };
  Accepts([&] {
    ReadTextRows(folder.Add(name, table), columns, visit);
    const auto classes = worker::LabelSet::FromData(labels, {}, {});
    for (const std::string& label : labels) {
      Expect(classes.Find(label, {}).has_value(), "a label has a class");
    }
  });
  return 0;
}

}  // namespace halay::fuzz
