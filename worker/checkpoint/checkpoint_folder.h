// The folder that holds the checkpoints of any number of runs: their names, and
// how one appears and disappears at one stroke.

#ifndef HALAY_WORKER_CHECKPOINT_CHECKPOINT_FOLDER_H_
#define HALAY_WORKER_CHECKPOINT_CHECKPOINT_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "worker/checkpoint/checkpoint.h"

namespace halay::worker {

// Sorted.
std::vector<std::string> NamesIn(const std::filesystem::path& folder,
                                 std::error_code& error);

// The checkpoints of one name and beginning. They may be damaged.
struct ListedRun {
  struct Entry {
    std::filesystem::path folder;
    int64_t step = 0;
  };

  std::string name;
  // None if no manifest of that name can be read.
  std::optional<RunIdentity> identity;
  std::vector<Entry> checkpoints;  // The newest first.
};

// The latest run first. A checkpoint whose manifest cannot be read counts to
// the latest run of its name. Folders that the user has renamed are left out.
// `folder` need not exist. Throws models::InputError.
std::vector<ListedRun> ListRuns(const std::filesystem::path& folder);

// Removes all but `keep` of the run's checkpoints up to `step`, which has just
// been written. Later ones, from before a step back, neither count nor go.
// Throws std::system_error and models::InputError.
void Prune(const std::filesystem::path& folder, const RunIdentity& run,
           int64_t step, int64_t keep);

// Clears away what ranks have left that died while they wrote, replaced or
// removed the run's checkpoints. Nobody may be writing one. Ignores errors.
// A job whose ranks all died may have begun under another made-up name, so
// drafts go by `job_id` too.
void TidyUp(const std::filesystem::path& folder, const std::string& run_name,
            std::string_view job_id = {});

// What the attempts of an elastic job's drafts begin with. Empty without an id.
std::string AttemptPrefix(std::string_view job_id);

// The hidden folder in which all ranks write one checkpoint. Whichever rank
// makes it is its keeper, so there is one on each file system, however the
// hosts share them. Throws std::system_error.
class Draft {
 public:
  // `attempt` is the same on all ranks, and differs between jobs.
  Draft(std::filesystem::path folder, std::string run_name, int64_t step,
        std::string_view attempt);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { Discard(); }

  const std::filesystem::path& path() const { return path_; }
  const std::filesystem::path& destination() const { return destination_; }

  // Also removes what earlier writes under the run's name have left.
  void Make();

  // These do nothing except on the keeper. Publish is for when every rank's
  // files are synced, and replaces a checkpoint of the same name.
  void Publish(std::string_view manifest);
  void Discard() const;

  bool is_keeper() const { return is_keeper_; }

 private:
  void RemoveLeftovers() const;

  std::filesystem::path folder_;
  std::string run_name_;
  std::filesystem::path destination_;
  std::filesystem::path path_;
  bool is_keeper_ = false;
  bool published_ = false;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_CHECKPOINT_CHECKPOINT_FOLDER_H_
