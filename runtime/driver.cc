#include "runtime/driver.h"

#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "runtime/blocked_signals.h"
#include "runtime/engine.h"
#include "runtime/operation.h"
#include "runtime/thread_census.h"

namespace halay {
namespace {

using Clock = std::chrono::steady_clock;

// About what sleeping and being woken costs. Only a leader spins: the
// background thread would take the time from its own rank's computation.
constexpr std::chrono::microseconds kSpin(50);
// The longest that work waits for the background thread while it is not woken,
// and how closely turns must follow each other for that.
constexpr std::chrono::microseconds kNap(250);
constexpr std::chrono::microseconds kQuickSuccession(1000);
constexpr std::chrono::seconds kHeartbeatInterval(1);
// Any longer timeout counts as none, so that a deadline cannot overflow.
constexpr absl::Duration kForever = absl::Hours(1'000'000);

}  // namespace

absl::StatusOr<std::shared_ptr<Driver>> Driver::Create(
    std::function<bool()> interrupted) {
  auto driver = std::make_shared<Driver>();
  driver->interrupted_ = std::move(interrupted);
  if (!driver->leader_bell_.valid() || !driver->background_bell_.valid()) {
    return absl::ErrnoToStatus(errno, "cannot create an eventfd");
  }
  return driver;
}

void Driver::Deliver(Letter&& letter, bool will_wait) {
  const Doorbell* bell = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    letters_.push_back(std::move(letter));
    has_letters_.store(true, std::memory_order_relaxed);
    if (has_leader()) {
      if (std::exchange(leader_asleep_, false)) bell = &leader_bell_;
    } else if (!will_wait && std::exchange(background_asleep_, false)) {
      bell = &background_bell_;
    }
  }
  // Outside the lock, since the woken thread may take over this core.
  if (bell != nullptr) bell->Ring();
}

std::optional<CoordinatorEvent> Driver::AwaitCoordinator(
    absl::Duration timeout) {
  const absl::MutexLock lock(mutex_);
  const auto any = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !letters_.empty();
  };
  if (!mutex_.AwaitWithTimeout(absl::Condition(&any), timeout)) {
    return std::nullopt;
  }
  CoordinatorEvent event = std::get<CoordinatorEvent>(letters_.front());
  letters_.erase(letters_.begin());
  return event;
}

absl::Status Driver::Start(std::unique_ptr<Engine> engine) {
  engine_ = std::move(engine);
  const BlockedSignals blocked;
  try {
    background_ = std::thread(&Driver::RunInBackground, this);
  } catch (const std::system_error& error) {
    engine_.reset();
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start a thread: ", error.what()));
  }
  return absl::OkStatus();
}

void Driver::Stop() {
  Operations advanced;
  {
    const absl::MutexLock once(stop_mutex_);
    if (!background_.joinable()) return;
    stopping_ = true;
    background_bell_.Ring();
    background_.join();
    const absl::MutexLock lock(engine_mutex_);
    engine_->Abandon();
    Step(advanced);
  }
  leader_bell_.Ring();
  Announce(advanced);
}

void Driver::Wait(const Operation& operation, Operation::Stage stage) {
  const absl::Duration slice =
      interrupted_ ? kInterruptionInterval : absl::InfiniteDuration();
  // Between two turns, so that a signal's handler may itself wait.
  while (!WaitFor(operation, stage, slice)) {
    if (interrupted_()) Stop();
  }
}

bool Driver::WaitFor(const Operation& operation, Operation::Stage stage,
                     absl::Duration timeout) {
  const bool endless = timeout >= kForever;
  const Clock::time_point deadline =
      endless ? Clock::time_point::max()
              : Clock::now() + absl::ToChronoNanoseconds(timeout);
  const Waiter waiter = {
      .thread = ThreadId(), .operation = &operation, .stage = stage};
  {
    const absl::MutexLock lock(mutex_);
    waiters_.push_back(waiter);
    bool late = false;
    while (has_leader() && !operation.reached(stage) && !late) {
      late = followers_.WaitWithTimeout(
          &mutex_, endless ? absl::InfiniteDuration()
                           : absl::FromChrono(deadline - Clock::now()));
    }
    if (late || operation.reached(stage)) {
      std::erase(waiters_, waiter);
      return operation.reached(stage);
    }
    ++turns_;
  }
  Lead(operation, stage, deadline);
  bool wake_background = false;
  {
    const absl::MutexLock lock(mutex_);
    ++turns_;
    std::erase(waiters_, waiter);
    leader_asleep_ = false;
    // The leader's steps have disarmed whatever that thread sleeps on.
    wake_background = std::exchange(background_asleep_, false);
    followers_.SignalAll();
  }
  if (wake_background) background_bell_.Ring();
  return operation.reached(stage);
}

absl::StatusOr<int> Driver::Run(Submission&& submission) {
  const std::shared_ptr<Operation> operation = submission.operation;
  if (!operation->done()) {
    Deliver(std::move(submission), /*will_wait=*/true);
    Wait(*operation, Operation::Stage::kDone);
  }
  operation->Release();
  return operation->result();
}

absl::StatusOr<std::unique_ptr<Buffer>> Driver::Allocate(size_t bytes) {
  const absl::MutexLock lock(engine_mutex_);
  absl::StatusOr<std::unique_ptr<Buffer>> buffer = engine_->Allocate(bytes);
  // The backend may have work now that its descriptor does not announce.
  (has_leader() ? leader_bell_ : background_bell_).Ring();
  return buffer;
}

void Driver::Lead(const Operation& operation, Operation::Stage stage,
                  Clock::time_point deadline) {
  std::optional<Clock::time_point> idle_since;
  while (!operation.reached(stage)) {
    Operations advanced;
    std::optional<Alarm> alarm;
    {
      const absl::MutexLock lock(engine_mutex_);
      if (Step(advanced)) {
        idle_since.reset();
      } else if (!idle_since) {
        idle_since = Clock::now();
      } else if (Clock::now() - *idle_since > kSpin &&
                 !operation.reached(stage)) {
        alarm = engine_->PrepareToSleep();
      }
    }
    Announce(advanced);
    if (deadline != Clock::time_point::max()) {
      const absl::Duration left = absl::FromChrono(deadline - Clock::now());
      if (left <= absl::ZeroDuration()) return;
      if (alarm) alarm->timeout = std::min(alarm->timeout, left);
    }
    if (!alarm) continue;
    {
      const absl::MutexLock lock(mutex_);
      if (!letters_.empty()) continue;
      leader_asleep_ = true;
    }
    leader_bell_.Sleep(*alarm);
  }
}

Tick Driver::SurveyCallers() {
  Tick tick;
  std::vector<pid_t> threads;
  {
    const absl::MutexLock lock(mutex_);
    for (const Waiter& waiter : waiters_) {
      if (waiter.operation->reached(waiter.stage)) continue;
      threads.push_back(waiter.thread);
      tick.awaited.push_back(waiter.operation);
    }
  }
  if (threads.empty()) return tick;
  tick.standing = OtherThreadsAreInert(threads) ? proto::Pulse::BLOCKED
                                                : proto::Pulse::WAITING;
  return tick;
}

void Driver::RunInBackground() {
  pthread_setname_np(pthread_self(), "halay");
  Clock::time_point next_heartbeat = Clock::now();
  Clock::time_point last_turn;
  Clock::time_point last_letters;
  uint64_t turns = 0;
  while (!stopping_) {
    const Clock::time_point now = Clock::now();
    if (now >= next_heartbeat) {
      engine_->Heartbeat();
      Post(SurveyCallers());
      next_heartbeat = now + kHeartbeatInterval;
    }
    const uint64_t earlier_turns = std::exchange(turns, turns_);
    if (turns != earlier_turns &&
        now - std::exchange(last_turn, now) < kQuickSuccession &&
        (has_leader() || !has_letters_)) {
      background_bell_.Sleep({.timeout = absl::FromChrono(kNap)});
    } else {
      if (has_letters_) last_letters = now;
      const bool napping = now - last_letters < kNap;
      Tend(turns, napping,
           absl::FromChrono(napping ? kNap : next_heartbeat - now));
    }
  }
}

void Driver::Tend(uint64_t turns, bool napping, absl::Duration longest) {
  std::optional<Alarm> alarm = Alarm();
  if (!has_leader()) {
    Operations advanced;
    {
      const absl::MutexLock lock(engine_mutex_);
      // Checked again: a step now could disarm the descriptor under a leader
      // that is asleep on it, or finish its operation without waking it.
      if (!has_leader()) {
        alarm = Step(advanced) ? std::nullopt : engine_->PrepareToSleep();
      }
    }
    Announce(advanced);
  }
  if (!alarm) return;
  if (!napping) {
    const absl::MutexLock lock(mutex_);
    if (turns_ != turns || (!has_leader() && !letters_.empty())) return;
    background_asleep_ = true;
  }
  alarm->timeout = std::min(alarm->timeout, longest);
  background_bell_.Sleep(*alarm);
  const absl::MutexLock lock(mutex_);
  background_asleep_ = false;
}

bool Driver::Step(Operations& advanced) {
  // A letter that this misses keeps its reader from sleeping.
  if (has_letters_.load(std::memory_order_relaxed)) {
    const absl::MutexLock lock(mutex_);
    reading_.swap(letters_);
    has_letters_.store(false, std::memory_order_relaxed);
  }
  const bool busy = engine_->Step(reading_);
  reading_.clear();
  advanced = engine_->TakeAdvanced();
  return busy || !advanced.empty();
}

void Driver::Announce(const Operations& advanced) {
  if (advanced.empty()) return;
  for (const std::shared_ptr<Operation>& operation : advanced) {
    if (operation->done()) operation->Release();
  }
  // The lock keeps this from falling between a follower's check and its wait.
  const absl::MutexLock lock(mutex_);
  followers_.SignalAll();
}

}  // namespace halay
