#ifndef HALAY_RUNTIME_DRIVER_H_
#define HALAY_RUNTIME_DRIVER_H_

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "runtime/buffer.h"
#include "runtime/coordinator_link.h"
#include "runtime/dispatcher.h"
#include "runtime/doorbell.h"
#include "runtime/engine.h"
#include "runtime/operation.h"
#include "runtime/submission.h"

namespace halay {

// Decides which thread steps the engine: the first caller that waits (the
// leader), and a background thread while there is none. Thread-safe.
//
// Waking a thread costs more than a small collective. So while callers submit
// or wait in quick succession, the background thread only looks in now and
// then, and nobody wakes it.
class Driver {
 public:
  // How often a waiter calls SessionOptions::interrupted.
  static constexpr absl::Duration kInterruptionInterval =
      absl::Milliseconds(100);

  static absl::StatusOr<std::shared_ptr<Driver>> Create(
      std::function<bool()> interrupted = {});
  ~Driver() { Stop(); }

  // Never waits for the engine.
  void Post(Letter&& letter) {
    Deliver(std::move(letter), /*will_wait=*/false);
  }

  // Before Start: the coordinator's next word, if it comes in time.
  std::optional<CoordinatorEvent> AwaitCoordinator(absl::Duration timeout);

  absl::Status Start(std::unique_ptr<Engine> engine);
  // Finishes every operation that was posted.
  void Stop();

  // After Start.
  void Wait(const Operation& operation, Operation::Stage stage)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns whether the stage was reached.
  bool WaitFor(const Operation& operation, Operation::Stage stage,
               absl::Duration timeout) ABSL_LOCKS_EXCLUDED(mutex_);
  // Posts it, and waits until it is done and released.
  absl::StatusOr<int> Run(Submission&& submission);
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes);
  // For those of its calls that any thread may make.
  Engine& engine() const { return *engine_; }

 private:
  struct Waiter {
    bool operator==(const Waiter&) const = default;

    pid_t thread = 0;
    const Operation* operation = nullptr;
    Operation::Stage stage = Operation::Stage::kDone;
  };

  Tick SurveyCallers() ABSL_LOCKS_EXCLUDED(mutex_);
  void Deliver(Letter&& letter, bool will_wait) ABSL_LOCKS_EXCLUDED(mutex_);
  void Lead(const Operation& operation, Operation::Stage stage,
            std::chrono::steady_clock::time_point deadline);
  void RunInBackground();
  // One step for the background thread, and a sleep of at most `longest` if
  // there is no work and `turns` is still current. Nobody rings for a nap.
  void Tend(uint64_t turns, bool napping, absl::Duration longest);
  // Adds the operations that it advances, for Announce.
  bool Step(Operations& advanced) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine_mutex_);
  void Announce(const Operations& advanced)
      ABSL_LOCKS_EXCLUDED(engine_mutex_, mutex_);
  bool has_leader() const { return turns_ % 2 == 1; }

  std::function<bool()> interrupted_;
  Doorbell leader_bell_;
  Doorbell background_bell_;

  // Held only for moments, so that posting never waits behind a transfer.
  absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(engine_mutex_);
  std::vector<Letter> letters_ ABSL_GUARDED_BY(mutex_);
  std::vector<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  absl::CondVar followers_;
  // Whether the thread needs a ring, which whoever clears the flag gives it.
  bool leader_asleep_ ABSL_GUARDED_BY(mutex_) = false;
  bool background_asleep_ ABSL_GUARDED_BY(mutex_) = false;

  // Both written under mutex_. A turn is a leader's coming or going.
  std::atomic<bool> has_letters_ = false;
  std::atomic<uint64_t> turns_ = 0;
  std::atomic<bool> stopping_ = false;

  // Held for the engine's calls, except those that any thread may make.
  absl::Mutex engine_mutex_;
  std::vector<Letter> reading_ ABSL_GUARDED_BY(engine_mutex_);
  std::unique_ptr<Engine> engine_;
  absl::Mutex stop_mutex_ ABSL_ACQUIRED_BEFORE(engine_mutex_);
  std::thread background_;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_DRIVER_H_
