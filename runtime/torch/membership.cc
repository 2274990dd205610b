#include "runtime/torch/membership.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "runtime/torch/error.h"

namespace halay {

Membership::Membership(std::unique_ptr<Session> session)
    : session_(std::move(session)) {}

Membership::~Membership() {
  if (left_ || probe_.unwinding()) return;
  const absl::MutexLock lock(mutex_);
  if (std::ranges::all_of(abandoned_, &Handle::Poll)) {
    session_->Shutdown().IgnoreError();
  }
}

void Membership::Shutdown() {
  if (!left_.exchange(true)) ThrowIfError(session_->Shutdown());
}

std::shared_ptr<Membership> Membership::Regroup() {
  if (session_->elastic()) left_ = true;
  return std::make_shared<Membership>(ValueOrThrow(session_->Regroup()));
}

Membership::Seat Membership::SeatIn(int process_set) const {
  const int rank = session_->rank();
  if (process_set == kWorld) {
    return {.place = rank, .members = session_->size()};
  }
  const std::optional<std::vector<int>> ranks = session_->RanksOf(process_set);
  if (!ranks) Refuse("", "there is no process set ", process_set);
  const auto own = std::ranges::find(*ranks, rank);
  if (own == ranks->end()) {
    Refuse("", "rank ", rank, " is not in process set ", process_set,
           ", whose ranks are ", absl::StrJoin(*ranks, ", "));
  }
  return {.place = static_cast<int>(own - ranks->begin()),
          .members = static_cast<int>(ranks->size())};
}

void Membership::Abandon(Handle handle) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(abandoned_, [](const Handle& old) { return old.Poll(); });
  abandoned_.push_back(std::move(handle));
}

int Membership::NextOptimizerNumber(int process_set) {
  const absl::MutexLock lock(mutex_);
  return optimizers_[process_set]++;
}

c10::Stream Membership::AllocationStream(c10::Device device) {
  const absl::MutexLock lock(mutex_);
  if (!allocation_stream_ || allocation_stream_->device() != device) {
    allocation_stream_ = c10::impl::VirtualGuardImpl(device.type())
                             .getStreamFromGlobalPool(device);
  }
  return *allocation_stream_;
}

}  // namespace halay
