#include "coordinator/noticeboard.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "coordinator/outbox.h"

namespace halay::coordinator {
namespace {

absl::Status AppendReport(const std::string& file, std::string_view report) {
  const std::string context = "cannot write the failure report " + file;
  // It may lie where any user can have put a link or a file of that name.
  const int descriptor =
      open(file.c_str(),
           O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
           0600);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, context);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat facts = {};
  // Network file systems may give the user's new file to nobody.
  constexpr uid_t kNobody = 65534;
  if (fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode) &&
      facts.st_uid != geteuid() && facts.st_uid != 0 &&
      facts.st_uid != kNobody) {
    return absl::PermissionDeniedError(context + ": it is another user's");
  }
  const std::string text =
      absl::StrCat(absl::FormatTime("== %Y-%m-%d %H:%M:%S UTC\n", absl::Now(),
                                    absl::UTCTimeZone()),
                   report, "\n");
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t written = write(descriptor, rest.data(), rest.size());
    if (written < 0) return absl::ErrnoToStatus(errno, context);
    rest.remove_prefix(written);
  }
  return absl::OkStatus();
}

}  // namespace

void Noticeboard::Post(Note note) {
  // The launcher must hear of a group before it can see a member end.
  if (note.reader == Note::Reader::kLauncher) {
    launcher_.Send(note.text);
    return;
  }
  const absl::MutexLock lock(mutex_);
  notes_.push_back(std::move(note));
}

void Noticeboard::Publish() {
  std::vector<Note> notes;
  {
    const absl::MutexLock lock(mutex_);
    notes.swap(notes_);
  }
  for (const Note& note : notes) {
    if (note.reader == Note::Reader::kUser) {
      std::cerr << note.text + '\n';
    } else if (!failure_report_.empty()) {
      const absl::Status status = AppendReport(failure_report_, note.text);
      if (!status.ok()) std::cerr << status.message() << '\n';
    }
  }
}

}  // namespace halay::coordinator
