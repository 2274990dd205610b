#include "runtime/python/distributed/group.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/Exception.h>
#include <pthread.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "runtime/blocked_signals.h"
#include "runtime/torch/error.h"

namespace halay::python {
namespace {

// Whether this thread is a group's own, and so runs futures' callbacks.
thread_local bool completes_calls = false;

// On the default stream, a wait for the transfer would hold up computation.
std::optional<c10::Stream> SideStream(c10::Device device) {
  if (device.is_cpu()) return std::nullopt;
  return c10::impl::VirtualGuardImpl(device.type())
      .getStreamFromGlobalPool(device);
}

}  // namespace

Group::Group(Communicator communicator, GroupOptions options)
    : communicator_(std::move(communicator)),
      preface_(std::move(options.preface)),
      room_(std::make_shared<WaitingRoom>(std::move(options.answer_signals))),
      timeout_(options.timeout) {
  const BlockedSignals blocked;
  thread_ = std::thread(&Group::CompleteQueued, this);
}

Group::~Group() { Abort("the process group was destroyed"); }

void Group::set_timeout(absl::Duration timeout) {
  const absl::MutexLock lock(mutex_);
  timeout_ = timeout;
}

void Group::Keep(std::shared_ptr<void> coordinator) {
  const absl::MutexLock lock(mutex_);
  coordinator_ = std::move(coordinator);
}

bool Group::ended() const {
  const absl::MutexLock lock(mutex_);
  return ending_.has_value();
}

c10::intrusive_ptr<Work> Group::Start(Call call) {
  if (InForkedChild()) {
    throw c10::DistBackendError(
        "a forked process, such as a DataLoader's worker, cannot take part in "
        "collectives");
  }
  Entry entry = {.start = absl::Now(),
                 .timeout = absl::FromChrono(call.timeout)};
  // A caller that would wait anyway moves the data itself, which saves two
  // wake-ups. A callback must, since it may wait, and holds up the queue.
  bool inline_call = completes_calls;
  {
    const absl::MutexLock lock(mutex_);
    if (entry.timeout <= absl::ZeroDuration()) entry.timeout = timeout_;
    inline_call |= !call.asynchronous && queue_.empty();
  }
  entry.work = c10::make_intrusive<Work>(communicator_, std::move(call), room_);
  {
    const absl::MutexLock lock(submit_mutex_);
    entry.work->Submit(session(), ++calls_);
  }
  if (!inline_call && Enqueue(entry)) return entry.work;
  try {
    Complete(entry);
  } catch (...) {
    Enqueue(
        entry);  // The other ranks count on it, whatever this one does next.
    throw;
  }
  return entry.work;
}

bool Group::Enqueue(const Entry& entry) {
  const absl::MutexLock lock(mutex_);
  if (ending_) return false;
  queue_.push_back(entry);
  return true;
}

void Group::CompleteQueued() {
  // Not "halay": the census must look at this thread, whose callbacks submit.
  pthread_setname_np(pthread_self(), "halay_futures");
  completes_calls = true;
  room_->BecomeCompleter();
  const auto has_news = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !queue_.empty() || ending_.has_value();
  };
  for (;;) {
    Entry entry;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_news));
      if (queue_.empty()) return;
      entry = queue_.front();
    }
    const c10::OptionalStreamGuard stream(SideStream(entry.work->device()));
    Complete(entry);
    const absl::MutexLock lock(mutex_);
    queue_.pop_front();
  }
}

void Group::Complete(const Entry& entry) {
  Work& work = *entry.work;
  const absl::Time deadline = entry.start + entry.timeout;
  room_->Wait(work.number(), work.name(), [&](absl::Duration slice) {
    if (work.Advance(std::min(slice, deadline - absl::Now()))) return true;
    if (absl::Now() < deadline) return false;
    Condemn(absl::StrCat("the group ended when call ", work.number(),
                         " passed its timeout of ",
                         absl::FormatDuration(entry.timeout)));
    session().Abort();  // Nothing less takes the call's tensors back.
    return true;
  });
  std::optional<std::string> error = Collect(work);
  if (error)
    error = absl::StrCat(preface_, work.Describe(), " failed: ", *error);
  work.Complete(error);
}

std::optional<std::string> Group::Collect(Work& work) {
  try {
    work.Collect();
    return std::nullopt;
  } catch (const CollectiveError& error) {
    const absl::MutexLock lock(mutex_);
    if (ending_) return ending_;
    if (error.code() == absl::StatusCode::kAborted) peer_failed_ = true;
    return error.what();
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  }
}

void Group::Condemn(const std::string& reason) {
  const absl::MutexLock lock(mutex_);
  if (!ending_) ending_ = reason;
}

void Group::Shutdown() {
  if (InForkedChild()) return;
  // A callback cannot wait for the queue that it holds up.
  while (!completes_calls) {
    c10::intrusive_ptr<Work> last;
    {
      const absl::MutexLock lock(mutex_);
      if (!queue_.empty()) last = queue_.back().work;
    }
    if (!last || last->isCompleted()) break;
    room_->Wait(last->number(), last->name(),
                [&](absl::Duration slice) { return last->CompletesIn(slice); });
  }
  // A failure has been raised where it held a call up, or has held none up.
  if (!ended()) session().Shutdown().IgnoreError();
  Abort("the process group has been destroyed");
  room_->AnswerSignals();
}

void Group::Abort(const std::string& reason) {
  if (InForkedChild()) return;
  Condemn(reason);
  session().Abort();
  std::thread thread;
  std::shared_ptr<void> coordinator;
  {
    const absl::MutexLock lock(mutex_);
    if (thread_.get_id() != std::this_thread::get_id()) thread.swap(thread_);
    coordinator.swap(coordinator_);
  }
  if (thread.joinable()) thread.join();
}

}  // namespace halay::python
