// The input is a file of SQuAD's questions.

#include <string_view>

#include "tests/fuzz/support.h"
#include "worker/squad/squad_file.h"

namespace halay::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Folder folder;
  Accepts([&] {
    const auto file =
        worker::SquadFile::Read(folder.Add("squad.json", Bytes(data, size)));
    for (const worker::Question& question : file.questions) {
      const std::string_view context = file.contexts.at(question.context);
      for (const auto& [text, begin] : question.answers) {
        Expect(!begin || context.substr(*begin).starts_with(text),
               "an answer stands where it begins");
      }
    }
  });
  return 0;
}

}  // namespace halay::fuzz
