#include "runtime/dispatcher.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "coordinator/describe.h"
#include "proto/coordinator.pb.h"
#include "runtime/backend.h"
#include "runtime/collective.h"
#include "runtime/device_backend.h"
#include "runtime/replay.h"
#include "runtime/request.h"
#include "runtime/timeline/timeline.h"
#include "runtime/validation.h"

namespace halay {
namespace {

std::string SpanName(const Replay::Key& key) {
  return key.name.empty() ? coordinator::Describe(key.ToId()) : key.name;
}

// Completes tensor `index` of an uneven operation, for the member at `place`.
absl::Status Resolve(Transfer& transfer, size_t index, size_t place,
                     const std::vector<proto::Rows>& rows) {
  Collective& collective = transfer.collective;
  if (collective.kind == CollectiveKind::kAllToAll) {
    index = (index * rows.size()) + place;
  }
  int64_t total = 0;
  for (const proto::Rows& sent : rows) {
    total += transfer.receive_rows.emplace_back(sent.counts(index));
  }
  std::string cause = "there is no memory";
  try {
    collective.output = collective.allocate_output(transfer.receive_rows);
  } catch (const std::exception& error) {
    collective.output = nullptr;
    cause = error.what();
  }
  const bool empty = total == 0 || std::count(collective.shape.begin() + 1,
                                              collective.shape.end(), 0) > 0;
  if (collective.output != nullptr || empty) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot allocate an output of ", total, " rows: ", cause));
}

}  // namespace

Replay::Ticket Dispatcher::Hold(Submission& submission) {
  held_[next_ticket_] = {.operation = std::move(submission.operation),
                         .transfers = std::move(submission.transfers),
                         .time = submission.time};
  return next_ticket_++;
}

void Dispatcher::End(Replay::Ticket ticket, absl::StatusOr<int> result) {
  if (!result.ok()) NextRecord().status = result.status();
  End(std::move(held_.extract(ticket).mapped().operation), std::move(result));
}

void Dispatcher::End(std::shared_ptr<Operation> operation,
                     absl::StatusOr<int> result) {
  operation->Finish(std::move(result));
  advanced_.push_back(std::move(operation));
}

absl::Status Dispatcher::Launch(Replay::Launch& launch) {
  ++launches_;
  Flight flight;
  std::vector<Transfer> transfers = Gather(launch, flight);
  Lane& lane = transfers.front().collective.device ? device_lane_ : host_lane_;
  absl::Status status = Dispatch(launch, std::move(transfers), lane);
  // What failed to launch never lands, and so ends with the session.
  flight.last_bucket = status.ok() ? lane.launched : UINT64_MAX;
  lane.flights.push_back(std::move(flight));
  return status;
}

absl::StatusOr<bool> Dispatcher::ProgressHost() {
  absl::StatusOr<bool> moved = host_.Progress();
  if (Land(host_lane_, host_.completed()) && moved.ok()) return true;
  return moved;
}

absl::StatusOr<bool> Dispatcher::ProgressDevice() {
  DeviceBackend* device = device_.backend();
  if (device == nullptr) return false;
  bool happened = !device_mail_.empty();
  for (const auto& [rank, message] : std::exchange(device_mail_, {})) {
    device->Receive(rank, message);
  }
  absl::StatusOr<bool> moved = device->Progress();
  while (const std::shared_ptr<DeviceEvent> end = device->TakeEnqueued()) {
    happened = true;
    const auto flight = std::ranges::lower_bound(
        device_lane_.flights, ++enqueued_, {}, &Flight::last_bucket);
    if (flight == device_lane_.flights.end() ||
        flight->last_bucket != enqueued_) {
      continue;
    }
    for (const std::shared_ptr<Operation>& operation : flight->operations) {
      operation->MarkEnqueued(end);
      advanced_.push_back(operation);
    }
  }
  if (Land(device_lane_, device->completed())) happened = true;
  if (!device_mail_.empty()) happened = true;
  if (happened && moved.ok()) return true;
  return moved;
}

void Dispatcher::Close(const absl::Status& outcome) {
  for (Lane* lane : {&host_lane_, &device_lane_}) {
    for (Flight& flight : std::exchange(lane->flights, {})) {
      for (auto& operation : flight.operations)
        End(std::move(operation), outcome);
    }
  }
  for (auto& [ticket, held] : std::exchange(held_, {})) {
    End(std::move(held.operation), outcome);
  }
}

std::optional<Replay::Key> Dispatcher::OldestLaunched(
    std::optional<int> process_set) const {
  for (const Lane* lane : {&host_lane_, &device_lane_}) {
    for (const Flight& flight : lane->flights) {
      if (!process_set || flight.first.process_set == *process_set) {
        return flight.first;
      }
    }
  }
  return std::nullopt;
}

std::vector<Replay::Ticket> Dispatcher::TicketsOf(
    std::span<const Operation* const> operations) const {
  std::vector<Replay::Ticket> tickets;
  if (operations.empty()) return tickets;
  for (const auto& [ticket, held] : held_) {
    if (std::ranges::count(operations, held.operation.get()) > 0) {
      tickets.push_back(ticket);
    }
  }
  return tickets;
}

Dispatcher::Record& Dispatcher::NextRecord() {
  Record& record = history_[records_++ % history_.size()];
  record.step = step_.load(std::memory_order_relaxed);
  record.status = absl::OkStatus();
  return record;
}

std::vector<Dispatcher::Record> Dispatcher::History() const {
  std::vector<Record> records;
  for (uint64_t i = records_ - std::min<uint64_t>(records_, history_.size());
       i < records_; ++i) {
    records.push_back(history_[i % history_.size()]);
  }
  return records;
}

std::vector<Transfer> Dispatcher::Gather(Replay::Launch& launch,
                                         Flight& flight) {
  if (timeline_ != nullptr) flight.time = Timeline::Clock::now();
  std::vector<Transfer> all;
  for (const Replay::Launched& launched : launch.operations) {
    std::vector<Transfer> own;
    if (launched.ticket) {
      const auto held = held_.find(*launched.ticket);
      own = std::move(held->second.transfers);
      flight.operations.push_back(std::move(held->second.operation));
      if (timeline_ != nullptr && timeline_->recording()) {
        timeline_->Add(
            launched.negotiated ? Activity::kNegotiation : Activity::kWaiting,
            SpanName(launched.key), held->second.time, flight.time);
      }
      held_.erase(held);
    } else {
      own = StandIns(launched.key.process_set, launched.key.name,
                     launched.signature);
    }
    if (all.empty()) {
      all = std::move(own);
      all.reserve(launch.operations.size());
    } else {
      std::ranges::move(own, std::back_inserter(all));
    }
  }
  flight.first = std::move(launch.operations.front().key);
  flight.tensors = all.size();
  return all;
}

absl::Status Dispatcher::Dispatch(Replay::Launch& launch,
                                  std::vector<Transfer> transfers, Lane& lane) {
  const bool on_device = &lane == &device_lane_;
  if (on_device && !launch.operations.front().ticket) {
    const absl::StatusOr<int> device = device_.Open();
    if (!device.ok()) return device.status();
    for (Transfer& transfer : transfers) {
      transfer.collective.device->device = *device;
    }
  }
  Backend& backend = on_device ? *device_.backend() : host_;

  const CollectiveKind kind = transfers.front().collective.kind;
  if (!IsUneven(kind)) {
    // A barrier has nothing that a rank could fail to add.
    if (kind == CollectiveKind::kBarrier) launch.absent.clear();
    backend.Launch({.ranks = std::move(launch.ranks),
                    .joined = std::move(launch.absent),
                    .transfers = std::move(transfers)});
    ++lane.launched;
    return absl::OkStatus();
  }
  const size_t place =
      std::ranges::find(launch.ranks, rank_) - launch.ranks.begin();
  for (size_t i = 0; i < transfers.size(); ++i) {
    absl::Status status = Resolve(transfers[i], i, place, launch.rows);
    if (!status.ok()) return status;
    Bucket bucket = {.ranks = launch.ranks};
    bucket.transfers.push_back(std::move(transfers[i]));
    backend.Launch(std::move(bucket));
    ++lane.launched;
  }
  return absl::OkStatus();
}

bool Dispatcher::Land(Lane& lane, uint64_t completed) {
  bool any = false;
  for (; !lane.flights.empty() && lane.flights.front().last_bucket <= completed;
       lane.flights.pop_front()) {
    any = true;
    Flight& flight = lane.flights.front();
    if (timeline_ != nullptr && timeline_->recording()) {
      std::string name = SpanName(flight.first);
      if (flight.tensors > 1) {
        absl::StrAppend(&name, " and ", flight.tensors - 1, " more");
      }
      timeline_->Add(Activity::kTransfer, name, flight.time,
                     Timeline::Clock::now());
    }
    for (auto& operation : flight.operations) End(std::move(operation), 0);
    Record& record = NextRecord();
    record.key = std::move(flight.first);
    record.tensors = flight.tensors;
  }
  return any;
}

}  // namespace halay
