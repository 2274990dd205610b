// Takes the state machine's notes to their readers.

#ifndef HALAY_COORDINATOR_NOTICEBOARD_H_
#define HALAY_COORDINATOR_NOTICEBOARD_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "coordinator/launcher_link.h"
#include "coordinator/outbox.h"

namespace halay::coordinator {

class Noticeboard {
 public:
  // `launcher` must outlive it. Without a `failure_report` none is written.
  Noticeboard(const LauncherLink& launcher, std::string failure_report)
      : launcher_(launcher), failure_report_(std::move(failure_report)) {}

  // From any thread. Never blocks.
  void Post(Note note);
  // Prints and writes what was posted. A slow reader or disk blocks it.
  void Publish();

 private:
  const LauncherLink& launcher_;
  const std::string failure_report_;
  absl::Mutex mutex_;
  std::vector<Note> notes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_NOTICEBOARD_H_
