// Copies a job's output on a thread of its own, so that a reader that stalls
// never keeps the launcher from handling signals and failures.

#ifndef HALAY_TOOLS_LAUNCHER_OUTPUT_RELAY_H_
#define HALAY_TOOLS_LAUNCHER_OUTPUT_RELAY_H_

#include <atomic>
#include <list>
#include <string>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "tools/launcher/console.h"
#include "tools/launcher/unique_fd.h"

namespace halay::launcher {

class OutputRelay {
 public:
  struct Source {
    UniqueFd pipe;  // Non-blocking.
    Console::Stream stream;
  };

  // `event` is a new eventfd.
  explicit OutputRelay(UniqueFd event);

  // REQUIRES: finished(). To give up on a stalled reader, end the process.
  ~OutputRelay() { thread_.join(); }

  // These ask the thread, which does them in order, and never wait for it.

  // When a destination is closed, so are its sources: their writers then meet
  // a broken pipe, as they would without a launcher.
  void Add(Source source) { Ask(std::move(source)); }
  // Prints a message of the launcher's own, after what the pipes hold now.
  void Say(std::string message) { Ask(std::move(message)); }
  // Copies what the pipes hold now, without waiting for them to end, prints
  // `message` unless it is empty, and stops. Call it once, and last.
  void Finish(std::string message) { Ask(Last{std::move(message)}); }

  // Becomes true just before the process is sent a SIGCHLD, to wake its loop.
  bool finished() const { return finished_; }

 private:
  struct Last {
    std::string message;
  };
  using Request = std::variant<Source, std::string, Last>;

  void Ask(Request request);
  void Run();
  // Returns false after the last request.
  bool Serve();
  void CatchUp();
  // Returns how many bytes it copied.
  size_t Copy(Source& source);
  void Close(Source& source);

  absl::Mutex mutex_;
  std::vector<Request> requests_ ABSL_GUARDED_BY(mutex_);
  UniqueFd asked_;

  std::list<Source> sources_;  // The console points into them.
  Console console_;
  std::atomic<bool> finished_ = false;
  std::thread thread_;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_OUTPUT_RELAY_H_
