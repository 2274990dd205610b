#include "runtime/nccl/communicators.h"

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "runtime/nccl/call.h"
#include "runtime/nccl/deadline.h"
#include "runtime/nccl/gpu.h"
#include "runtime/nccl/planner.h"
#include "runtime/nccl/resources.h"

namespace halay::nccl {

// A message is the set's number, a colon, and the unique id.
absl::Status Communicators::Receive(int rank, std::string_view message) {
  const size_t colon = message.find(':');
  int process_set = 0;
  if (colon == std::string_view::npos || colon + 1 == message.size() ||
      !absl::SimpleAtoi(message.substr(0, colon), &process_set)) {
    return absl::InternalError(
        absl::StrCat("rank ", rank, " sent a malformed NCCL id"));
  }
  by_set_[process_set].unique_id = message.substr(colon + 1);
  return absl::OkStatus();
}

absl::Status Communicators::Connect(int process_set,
                                    const std::vector<int>& ranks,
                                    Communicator& communicator) {
  if (setting_.rank == ranks.front()) {
    absl::StatusOr<std::string> id = gpu_->MakeUniqueId();
    if (!id.ok()) return id.status();
    communicator.unique_id = *std::move(id);
    for (const int rank : std::span(ranks).subspan(1)) {
      setting_.send(rank,
                    absl::StrCat(process_set, ":", communicator.unique_id));
    }
  }
  if (communicator.unique_id.empty()) return absl::OkStatus();
  const absl::StatusOr<CommHandle> handle =
      gpu_->Connect(communicator.unique_id, PlaceOf(ranks, setting_.rank),
                    static_cast<int>(ranks.size()));
  if (handle.ok()) communicator.handle = *handle;
  return handle.status();
}

absl::StatusOr<bool> Communicators::Ready(int process_set,
                                          const std::vector<int>& ranks) {
  Communicator& communicator = by_set_[process_set];
  if (communicator.connected) return gpu_->Ready(*communicator.handle);
  if (!communicator.deadline) {
    communicator.deadline = absl::Now() + options_.connect_timeout;
  }
  if (!communicator.handle) {
    absl::Status status = Connect(process_set, ranks, communicator);
    if (!status.ok()) return status;
  }
  if (communicator.handle) {
    absl::StatusOr<bool> ready = gpu_->Ready(*communicator.handle);
    communicator.connected = ready.value_or(false);
    if (!ready.ok() || *ready) return ready;
  }
  if (absl::Now() < *communicator.deadline) return false;
  const std::string limit = absl::FormatDuration(options_.connect_timeout);
  return absl::DeadlineExceededError(
      communicator.handle
          ? absl::StrCat("NCCL did not connect the ranks within ", limit,
                         "; NCCL_DEBUG=INFO shows what it tried, and "
                         "NCCL_SOCKET_IFNAME chooses its network")
          : absl::StrCat("rank ", ranks.front(), " sent no NCCL id within ",
                         limit));
}

absl::Status Communicators::Issue(int process_set, Stream stream,
                                  std::span<const Call> group) {
  return gpu_->Issue(*by_set_[process_set].handle, stream, group);
}

absl::Status Communicators::Check(int process_set) {
  const auto found = by_set_.find(process_set);
  if (found == by_set_.end() || !found->second.connected) {
    return absl::OkStatus();
  }
  return gpu_->Ready(*found->second.handle).status();
}

void Communicators::Forget(int process_set) {
  const auto node = by_set_.extract(process_set);
  if (node && node.mapped().handle) {
    retired_.push_back({.handle = *node.mapped().handle});
  }
}

// A failure here loses nothing, since all of its work has completed.
bool Communicators::Free(Retired& retired) {
  absl::StatusOr<bool> ready = gpu_->Ready(retired.handle);
  if (!retired.finalized) {
    retired.finalized = absl::Now();
    if (ready.value_or(false) && gpu_->Finalize(retired.handle).ok()) {
      return false;
    }
  } else if (ready.value_or(false)) {
    gpu_->Destroy(retired.handle);
    return true;
  } else if (ready.ok() &&
             absl::Now() - *retired.finalized < options_.finalize_timeout) {
    return false;
  }
  ReleaseWithin(options_.abort_timeout, setting_.rank,
                [gpu = gpu_, handle = retired.handle] {
                  const GpuScope scope(*gpu);
                  if (scope.ok()) gpu->Abort({&handle, 1});
                });
  return true;
}

void Communicators::Collect() {
  for (auto next = retired_.begin(); next != retired_.end();) {
    next = Free(*next) ? retired_.erase(next) : next + 1;
  }
}

void Communicators::Close() {
  while (!by_set_.empty()) Forget(by_set_.begin()->first);
  while (has_retired()) {
    Collect();
    if (has_retired()) absl::SleepFor(absl::Microseconds(200));
  }
}

void Communicators::Abort() {
  while (!by_set_.empty()) Forget(by_set_.begin()->first);
  std::vector<CommHandle> handles;
  handles.reserve(retired_.size());
  for (const Retired& retired : retired_) handles.push_back(retired.handle);
  retired_.clear();
  if (!handles.empty()) gpu_->Abort(handles);
}

}  // namespace halay::nccl
