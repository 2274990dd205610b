#include "worker/checkpoint/checkpoint_folder.h"

#include <fcntl.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <stdexcept>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "models/files/file_descriptor.h"
#include "models/files/file_io.h"
#include "models/files/input_file.h"
#include "models/files/output_file.h"
#include "models/input_error.h"
#include "worker/checkpoint/manifest.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;

// Network file systems cannot swap two folders. So a checkpoint that is being
// replaced steps aside under this suffix, where it is still found.
constexpr std::string_view kAside = ".replaced";
// ".CHECKPOINT.ATTEMPT.partial" is being written or removed.
constexpr std::string_view kPartial = ".partial";

struct Label {
  std::string run_name;
  int64_t step = 0;
};

std::string NameOf(const Label& label) {
  return absl::StrCat(label.run_name, label.run_name.empty() ? "" : "-", "step",
                      label.step);
}

// From the end, since a run's name may hold "-step" too.
std::optional<Label> ParseName(std::string_view name) {
  absl::ConsumeSuffix(&name, kAside);
  const size_t word = name.rfind("step");
  if (word == std::string_view::npos) return std::nullopt;
  Label label = {std::string(name.substr(0, word == 0 ? 0 : word - 1))};
  if (!absl::SimpleAtoi(name.substr(word + 4), &label.step) ||
      NameOf(label) != name) {
    return std::nullopt;
  }
  return label;
}

fs::path PartialOf(const fs::path& checkpoint, std::string_view attempt) {
  return checkpoint.parent_path() / absl::StrCat(".",
                                                 checkpoint.filename().string(),
                                                 ".", attempt, kPartial);
}

std::optional<Label> ParsePartial(std::string_view name) {
  if (!absl::ConsumePrefix(&name, ".") ||
      !absl::ConsumeSuffix(&name, kPartial)) {
    return std::nullopt;
  }
  return ParseName(name.substr(0, name.rfind('.')));
}

void SyncFolder(const fs::path& folder) {
  const models::FileDescriptor descriptor(
      open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (descriptor.valid()) models::Sync(descriptor, folder);
}

void Rename(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) {
    throw std::system_error(error, absl::StrCat("cannot rename ", from.string(),
                                                " to ", to.string()));
  }
}

// What cannot be deleted now is a leftover, for the next write to remove.
void Remove(const fs::path& checkpoint) {
  const fs::path hidden = PartialOf(checkpoint, "removed");
  std::error_code ignored;
  fs::remove_all(hidden, ignored);
  Rename(checkpoint, hidden);
  fs::remove_all(hidden, ignored);
}

std::optional<RunIdentity> IdentityOf(const fs::path& checkpoint) {
  try {
    return Manifest::Read(checkpoint).run;
  } catch (const LaterVersion& later) {
    if (!later.run().task.empty()) return later.run();
    return std::nullopt;
  } catch (const models::InputError&) {
    return std::nullopt;
  }
}

// Each checkpoint as a run of its own.
std::vector<ListedRun> ListSingly(const fs::path& folder) {
  std::error_code error;
  const std::vector<std::string> names = NamesIn(folder, error);
  if (error && error != std::errc::no_such_file_or_directory) {
    models::ThrowUnreadable(folder, error.value());
  }
  std::vector<ListedRun> found;
  for (const std::string& name : names) {
    const std::optional<Label> label = ParseName(name);
    if (!label || !Checkpoint::IsOne(folder / name)) continue;
    std::optional<RunIdentity> identity = IdentityOf(folder / name);
    if (identity && identity->name != label->run_name) continue;
    found.push_back(
        {label->run_name, std::move(identity), {{folder / name, label->step}}});
  }
  return found;
}

}  // namespace

std::vector<std::string> NamesIn(const fs::path& folder,
                                 std::error_code& error) {
  std::vector<std::string> names;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<ListedRun> ListRuns(const fs::path& folder) {
  std::vector<ListedRun> singles = ListSingly(folder);
  std::ranges::stable_sort(singles, std::greater(), [](const ListedRun& run) {
    return run.identity ? run.identity->began : -1;
  });
  std::vector<ListedRun> runs;
  for (ListedRun& single : singles) {
    const auto same = std::ranges::find_if(runs, [&](const ListedRun& run) {
      return run.name == single.name &&
             (!single.identity || !run.identity ||
              run.identity->began == single.identity->began);
    });
    if (same == runs.end()) {
      runs.push_back(std::move(single));
    } else {
      same->checkpoints.push_back(single.checkpoints.front());
    }
  }
  for (ListedRun& run : runs) {
    std::ranges::stable_sort(run.checkpoints, std::greater(),
                             &ListedRun::Entry::step);
  }
  return runs;
}

void Prune(const fs::path& folder, const RunIdentity& run, int64_t step,
           int64_t keep) {
  if (keep <= 0) return;
  std::vector<ListedRun::Entry> older;
  // One whose manifest cannot be read is not known to be this run's, and is no
  // good to fall back on.
  for (const auto& [name, identity, checkpoints] : ListSingly(folder)) {
    if (name == run.name && identity && identity->began == run.began &&
        checkpoints.front().step < step) {
      older.push_back(checkpoints.front());
    }
  }
  std::ranges::stable_sort(older, std::greater(), &ListedRun::Entry::step);
  for (; std::ssize(older) >= keep; older.pop_back()) {
    Remove(older.back().folder);
  }
}

std::string AttemptPrefix(std::string_view job_id) {
  if (job_id.empty()) return "";
  return absl::StrCat(
      absl::Hex(static_cast<uint32_t>(absl::ComputeCrc32c(job_id))), "-");
}

void TidyUp(const fs::path& folder, const std::string& run_name,
            std::string_view job_id) {
  const std::string own_draft = "." + AttemptPrefix(job_id);
  std::error_code ignored;
  for (const std::string& name : NamesIn(folder, ignored)) {
    const std::optional<Label> aside =
        name.ends_with(kAside) ? ParseName(name) : std::nullopt;
    const std::optional<Label> label = aside ? aside : ParsePartial(name);
    const bool of_job =
        !aside && !job_id.empty() && absl::StrContains(name, own_draft);
    if (!label || (label->run_name != run_name && !of_job)) continue;
    if (aside && !Checkpoint::IsOne(folder / NameOf(*aside))) {
      fs::rename(folder / name, folder / NameOf(*aside), ignored);
    } else {
      fs::remove_all(folder / name, ignored);
    }
  }
}

Draft::Draft(fs::path folder, std::string run_name, int64_t step,
             std::string_view attempt)
    : folder_(std::move(folder)),
      run_name_(std::move(run_name)),
      destination_(folder_ / NameOf({run_name_, step})),
      path_(PartialOf(destination_, attempt)) {}

// Errors are ignored, since the other ranks are removing the same.
void Draft::RemoveLeftovers() const {
  std::error_code ignored;
  for (const std::string& name : NamesIn(folder_, ignored)) {
    const std::optional<Label> label = ParsePartial(name);
    if (label && label->run_name == run_name_ && name != path_.filename()) {
      fs::remove_all(folder_ / name, ignored);
    }
  }
}

void Draft::Make() {
  RemoveLeftovers();  // First, since they may be what fills the disk.
  std::error_code error;
  if (fs::create_directories(folder_, error)) SyncFolder(folder_ / "..");
  if (!error) is_keeper_ = fs::create_directory(path_, error);
  if (error) models::ThrowUnwritable(folder_, error.value());
}

void Draft::Publish(std::string_view manifest) {
  if (!is_keeper_) return;
  models::WriteFile(path_ / kManifestFile, manifest);  // Syncs the folder too.
  const fs::path aside = absl::StrCat(destination_.string(), kAside);
  if (Checkpoint::IsOne(destination_)) {
    if (Checkpoint::IsOne(aside)) Remove(aside);
    Rename(destination_, aside);
  } else if (fs::exists(destination_) && !fs::is_empty(destination_)) {
    throw std::runtime_error(destination_.string() +
                             " is in the way, and is no checkpoint; move it");
  }
  Rename(path_, destination_);
  published_ = true;
  SyncFolder(folder_);
  if (Checkpoint::IsOne(aside)) Remove(aside);
}

void Draft::Discard() const {
  std::error_code ignored;
  if (is_keeper_ && !published_) fs::remove_all(path_, ignored);
}

}  // namespace halay::worker
