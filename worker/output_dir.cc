#include "worker/output_dir.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <functional>
#include <string>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "models/config.h"
#include "models/input_error.h"
#include "worker/checkpoint/checkpoint_folder.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;
using models::InputError;

constexpr const char* kModelFolder = "model";

}  // namespace

void PrepareFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0) {
    error = {errno, std::generic_category()};
  }
  if (error) {
    throw InputError(absl::StrCat("cannot write into ", folder.string(), ": ",
                                  error.message()));
  }
}

void RemoveTemporaries(const fs::path& folder) {
  std::error_code ignored;
  for (const std::string& name : NamesIn(folder, ignored)) {
    if (name.starts_with(".halay-") && name.ends_with(".tmp")) {
      fs::remove(folder / name, ignored);
    }
  }
}

OutputDir::OutputDir(const fs::path& folder, bool saves_model,
                     const fs::path& model)
    : model_(model.empty() ? folder / kModelFolder : model) {
  PrepareFolder(folder);
  if (!saves_model || (model.empty() && !fs::exists(model_))) return;
  PrepareFolder(model_);
  if (models::SavedByHalay(model_)) return;
  for (const char* file :
       {"config.json", "model.safetensors", "tokenizer.json"}) {
    if (!fs::exists(model_ / file)) continue;
    throw InputError(absl::StrCat(
        model_.string(),
        " would be replaced, and is not a model that Halay saved; move it, or "
        "choose another ",
        model.empty() ? "--output_dir" : "--saved_model_dir"));
  }
}

fs::path OutputDir::SaveModel(
    const std::function<void(const fs::path&)>& fill) const {
  // Inside, since model/ may be a link to another file system.
  const fs::path next = model_ / ".halay-next";
  fs::remove_all(next);
  fs::create_directories(next);
  const absl::Cleanup tidy = [&] {
    std::error_code ignored;
    fs::remove_all(next, ignored);
  };
  fill(next);
  // An earlier model's tokenizer must not pass for that of one that has none.
  for (const char* file : {"tokenizer.json", "tokenizer_config.json"}) {
    if (!fs::exists(next / file)) fs::remove(model_ / file);
  }
  std::vector<fs::path> files(fs::directory_iterator(next), {});
  // It shows a successor of this rank that the folder is Halay's to replace.
  std::ranges::partition(files, [](const fs::path& file) {
    return file.filename() == "config.json";
  });
  for (const fs::path& file : files) fs::rename(file, model_ / file.filename());
  return model_;
}

}  // namespace halay::worker
