#include "tests/runtime/nccl/fabric_double.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "runtime/collective.h"
#include "runtime/nccl/call.h"
#include "runtime/nccl/element.h"
#include "tests/runtime/nccl/memory_tracker.h"

namespace halay::nccl {
namespace {

// As NCCL does it: rounded to the type at each hop, and a NaN loses.
template <typename T>
T Apply(ReduceOp op, T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (op == ReduceOp::kMin) return std::min(a, b);
    if (op == ReduceOp::kMax) return std::max(a, b);
    const auto x = static_cast<uint64_t>(int64_t{1} * a);
    const auto y = static_cast<uint64_t>(int64_t{1} * b);
    return static_cast<T>(op == ReduceOp::kSum ? x + y : x * y);
  } else {
    const Wide<T> x = Widen(a);
    const Wide<T> y = Widen(b);
    if (op == ReduceOp::kMin) return Round<T>(std::fmin(x, y));
    if (op == ReduceOp::kMax) return Round<T>(std::fmax(x, y));
    return Round<T>(op == ReduceOp::kSum ? x + y : x * y);
  }
}

template <typename T>
void Fold(const Call& call, const void* more) {
  T* result = static_cast<T*>(call.output);
  for (int64_t i = 0; i < call.count; ++i) {
    result[i] = Apply(call.op, result[i], static_cast<const T*>(more)[i]);
  }
}

using Folder = void (*)(const Call&, const void*);

// Null for a type that NCCL lacks.
Folder FolderOf(DataType type) {
  switch (type) {
    case DataType::kInt8:
      return Fold<int8_t>;
    case DataType::kUInt8:
      return Fold<uint8_t>;
    case DataType::kInt32:
      return Fold<int32_t>;
    case DataType::kUInt32:
      return Fold<uint32_t>;
    case DataType::kInt64:
      return Fold<int64_t>;
    case DataType::kUInt64:
      return Fold<uint64_t>;
    case DataType::kFloat16:
      return Fold<Half>;
    case DataType::kBFloat16:
      return Fold<BFloat>;
    case DataType::kFloat32:
      return Fold<float>;
    case DataType::kFloat64:
      return Fold<double>;
    default:
      return nullptr;
  }
}

bool IsPointToPoint(const Call& call) {
  return call.kind == CallKind::kSend || call.kind == CallKind::kReceive;
}

size_t BytesOf(const Call& call) { return call.count * SizeOf(call.type); }

absl::Status CheckArguments(const Seat& seat, const Call& call) {
  if (FolderOf(call.type) == nullptr || call.op == ReduceOp::kAverage ||
      call.op == ReduceOp::kAdasum || call.peer < 0 ||
      call.peer >= seat.members) {
    return absl::InternalError("a type, reduction or peer that NCCL lacks");
  }
  const std::vector<Access> sides = AccessesOf(call, seat.place, seat.members);
  const auto in = reinterpret_cast<uintptr_t>(call.input);
  const auto out = reinterpret_cast<uintptr_t>(call.output);
  const size_t read = sides[0].count * sides[0].width;
  const size_t written = sides[1].count * sides[1].width;
  const bool overlap =
      read > 0 && written > 0 && in < out + written && out < in + read;
  const size_t own = seat.place * BytesOf(call);
  const bool in_place =
      in + (call.kind == CallKind::kReduceScatter ? own : 0) ==
      out + (call.kind == CallKind::kAllGather ? own : 0);
  if (overlap && !in_place) {
    return absl::InternalError("buffers that overlap but are not in place");
  }
  return absl::OkStatus();
}

// The calls that concern `peer`, in words that the peer must use too.
std::vector<std::string> Describe(const Seat& seat, int peer,
                                  std::span<const Call> group) {
  std::vector<std::string> collectives;
  std::vector<std::string> messages;
  for (const Call& call : group) {
    const std::string data =
        absl::StrCat(call.count, " of type ", call.type, " on ", seat.id);
    if (!IsPointToPoint(call)) {
      collectives.push_back(absl::StrCat("call ", call.kind, ", op ", call.op,
                                         ", root ", call.peer, ", ", data));
    } else if (call.peer == peer) {
      const int sender = call.kind == CallKind::kSend ? seat.place : peer;
      messages.push_back(absl::StrCat(sender, " sends ", data));
    }
  }
  std::ranges::sort(messages);  // Within a group, they have no order.
  collectives.insert(collectives.end(), messages.begin(), messages.end());
  return collectives;
}

}  // namespace

absl::Status FabricDouble::Report(absl::Status status) {
  const absl::MutexLock lock(mutex_);
  if (!status.ok()) violations_.emplace_back(status.message());
  return status;
}

std::vector<std::string> FabricDouble::violations() const {
  const absl::MutexLock lock(mutex_);
  return violations_;
}

std::string FabricDouble::MakeUniqueId() {
  const absl::MutexLock lock(mutex_);
  std::string id = absl::StrCat("communicator:", cliques_.size());
  cliques_[id];
  return id;
}

absl::Status FabricDouble::Join(const Seat& seat, int device) {
  const absl::MutexLock lock(mutex_);
  const auto found = cliques_.find(seat.id);
  if (found == cliques_.end()) return absl::InternalError("an unknown id");
  std::vector<Member>& members = found->second.members;
  if (members.empty()) members.resize(seat.members);
  if (std::ssize(members) != seat.members || seat.place >= seat.members ||
      members[seat.place].device >= 0 ||
      std::ranges::count(members, device, &Member::device) > 0) {
    return absl::InternalError("members disagree on their communicator");
  }
  members[seat.place].device = device;
  return absl::OkStatus();
}

absl::StatusOr<bool> FabricDouble::State(const Seat& seat) const {
  const absl::MutexLock lock(mutex_);
  const std::vector<Member>& members = cliques_.at(seat.id).members;
  if (!members[seat.place].error.ok()) return members[seat.place].error;
  return std::ranges::count(members, -1, &Member::device) == 0;
}

void FabricDouble::Fail(const Seat& seat, absl::Status error) {
  const absl::MutexLock lock(mutex_);
  cliques_.at(seat.id).members[seat.place].error = std::move(error);
}

void FabricDouble::Leave(const Seat& seat) {
  const absl::MutexLock lock(mutex_);
  cliques_.at(seat.id).members[seat.place].left = true;
}

absl::Status FabricDouble::Admit(const Seat& seat,
                                 std::span<const Call> group) {
  for (const Call& call : group) {
    absl::Status status = CheckArguments(seat, call);
    if (!status.ok()) return status;
  }
  const absl::MutexLock lock(mutex_);
  const Clique& clique = cliques_.at(seat.id);
  const std::vector<Member>& members = clique.members;
  const int device = members[seat.place].device;
  for (int peer = 0; peer < seat.members; ++peer) {
    if (peer == seat.place) continue;
    const int other = members[peer].device;
    std::deque<Issued>& expected = ahead_[{other, device}];
    // The calls of a communicator that was given up will never be matched.
    std::erase_if(expected, [&](const Issued& issued) {
      return issued.clique != &clique &&
             std::ranges::any_of(issued.clique->members, &Member::left);
    });
    for (std::string& call : Describe(seat, peer, group)) {
      if (expected.empty()) {
        ahead_[{device, other}].push_back({&clique, std::move(call)});
      } else if (expected.front().call == call) {
        expected.pop_front();
      } else {
        return absl::InternalError(absl::StrCat(
            "mismatched calls: device ", device, " issued {", call,
            "} where device ", other, " issued {", expected.front().call, "}"));
      }
    }
  }
  return absl::OkStatus();
}

// Every member hears from every other, if only an empty message, so that none
// finishes before all have begun.
void FabricDouble::Post(const Seat& seat, const Call& call) {
  const absl::MutexLock lock(mutex_);
  for (int peer = 0; peer < seat.members; ++peer) {
    if (IsPointToPoint(call) && peer != call.peer) continue;
    const bool receipt = call.kind == CallKind::kReceive;
    Bytes& message =
        cliques_.at(seat.id).mail[{seat.place, peer, receipt}].emplace_back();
    if (receipt || (call.kind == CallKind::kReduce && peer != call.peer) ||
        (call.kind == CallKind::kBroadcast && seat.place != call.peer)) {
      continue;
    }
    const auto* start = static_cast<const std::byte*>(call.input);
    if (call.kind == CallKind::kReduceScatter) start += peer * BytesOf(call);
    message.assign(start, start + BytesOf(call));
  }
}

std::optional<FabricDouble::Bytes> FabricDouble::Take(const Seat& seat,
                                                      int from, bool receipt) {
  const absl::MutexLock lock(mutex_);
  Clique& clique = cliques_.at(seat.id);
  Member& self = clique.members[seat.place];
  std::deque<Bytes>& queue = clique.mail[{from, seat.place, receipt}];
  const auto settled = [&] {
    return !queue.empty() || self.left || clique.members[from].left;
  };
  mutex_.Await(absl::Condition(&settled));
  if (queue.empty()) {
    // As with NCCL, the work hangs on until it is aborted.
    self.error.Update(absl::AbortedError("a remote process exited"));
    mutex_.Await(absl::Condition(&self.left));
    return std::nullopt;
  }
  Bytes message = std::move(queue.front());
  queue.pop_front();
  return message;
}

bool FabricDouble::Collect(const Seat& seat, const Call& call) {
  bool first = true;
  for (int hop = 1; hop <= seat.members; ++hop) {
    // NCCL's order is not that of the ranks either.
    const int from = hop % seat.members;
    if (IsPointToPoint(call) && from != call.peer) continue;
    const std::optional<Bytes> message =
        Take(seat, from, call.kind == CallKind::kSend);
    if (!message) return false;
    if (message->empty()) continue;
    auto* output = static_cast<std::byte*>(call.output);
    if (call.kind == CallKind::kAllGather) {
      std::ranges::copy(*message, output + (from * BytesOf(call)));
    } else if (std::exchange(first, false)) {
      std::ranges::copy(*message, output);
    } else {
      FolderOf(call.type)(call, message->data());
    }
  }
  return true;
}

void FabricDouble::Execute(const Seat& seat, std::span<const Call> group) {
  {
    const absl::MutexLock lock(mutex_);
    if (cliques_.at(seat.id).members[seat.place].left) return;
  }
  for (const Call& call : group) Post(seat, call);
  for (const Call& call : group) {
    if (!Collect(seat, call)) return;
  }
}

}  // namespace halay::nccl
