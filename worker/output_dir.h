// Where a training run saves its model.

#ifndef HALAY_WORKER_OUTPUT_DIR_H_
#define HALAY_WORKER_OUTPUT_DIR_H_

#include <filesystem>
#include <functional>

namespace halay::worker {

// Makes `folder`, and throws models::InputError unless files can be put there.
void PrepareFolder(const std::filesystem::path& folder);

// Removes the files that a writer which died had not finished. Ignores errors.
void RemoveTemporaries(const std::filesystem::path& folder);

// For rank 0 only. Failures to write throw std::system_error.
class OutputDir {
 public:
  // Changes no file yet. Throws models::InputError if the results could not be
  // written, or a model to be saved would replace what Halay did not save.
  // That goes to model/ in `folder`, unless `model` names another place.
  OutputDir(const std::filesystem::path& folder, bool saves_model,
            const std::filesystem::path& model = {});

  // `fill` writes into an empty folder, whose files then move into model/. So a
  // failure to write leaves the previous model whole, and the user's other
  // files there stay.
  std::filesystem::path SaveModel(
      const std::function<void(const std::filesystem::path&)>& fill) const;

 private:
  std::filesystem::path model_;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_OUTPUT_DIR_H_
