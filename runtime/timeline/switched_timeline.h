#ifndef HALAY_RUNTIME_TIMELINE_SWITCHED_TIMELINE_H_
#define HALAY_RUNTIME_TIMELINE_SWITCHED_TIMELINE_H_

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "runtime/timeline/timeline.h"

namespace halay {

// A trace of one rank that starts and stops at any time, with no word to the
// other ranks. It passes everything on to the job's trace too.
class SwitchedTimeline : public Timeline {
 public:
  // `job` may be null.
  explicit SwitchedTimeline(std::unique_ptr<Timeline> job)
      : job_(std::move(job)) {}

  // Stops an earlier trace first.
  absl::Status Start(const std::string& file);
  absl::Status Stop();

  bool recording() const override { return job_ != nullptr || started_; }
  void Add(Activity activity, std::string_view name, Clock::time_point begin,
           Clock::time_point end) override;
  std::vector<Message> TakeMessages() override;
  void Receive(int rank, std::string_view bytes) override;
  void Close() override;
  bool closed() const override;
  absl::Status Finish() override;

 private:
  const std::unique_ptr<Timeline> job_;
  std::atomic<bool> started_ = false;
  absl::Mutex mutex_;
  std::unique_ptr<Timeline> own_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace halay

#endif  // HALAY_RUNTIME_TIMELINE_SWITCHED_TIMELINE_H_
