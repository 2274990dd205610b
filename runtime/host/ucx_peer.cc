#include "runtime/host/ucx_peer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace halay::host {
namespace {

// A tag holds, from the top: the sender's rank, the lane and the kind.
constexpr int kRankShift = 16;
constexpr int kLaneShift = 8;

}  // namespace

UcxRequest::UcxRequest(const UcxLibrary& ucx, ucs_status_ptr_t result) {
  if (UCS_PTR_IS_PTR(result)) {
    pending_ = {result, Releaser{&ucx}};
  } else {
    immediate_ = UCS_PTR_STATUS(result);
  }
}

ucs_status_t UcxRequest::status() const {
  return pending_ ? pending_.get_deleter().ucx->ucp_request_check_status(
                        pending_.get())
                  : immediate_;
}

void UcxRequest::Cancel(ucp_worker_h worker) {
  if (status() != UCS_INPROGRESS) return;
  pending_.get_deleter().ucx->ucp_request_cancel(worker, pending_.get());
}

int UcxPeer::SenderOf(ucp_tag_t tag) {
  return static_cast<int>(tag >> kRankShift);
}

absl::Status UcxPeer::Open(std::string_view address) {
  const ucp_ep_params_t params{
      .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                    UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(address.data()),
      .err_mode = UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {.cb =
                          [](void* self, ucp_ep_h, ucs_status_t status) {
                            auto& peer = *static_cast<UcxPeer*>(self);
                            peer.broken_ = status;
                            peer.shared_.needs_sweep = true;
                          },
                      .arg = this}};
  ucp_ep_h endpoint = nullptr;
  const ucs_status_t status =
      ucx().ucp_ep_create(shared_.worker, &params, &endpoint);
  if (status != UCS_OK) {
    return absl::UnavailableError(ucx().Explain(status));
  }
  endpoint_ = endpoint;
  PostNote(Kind::kHello, 0, {});
  return absl::OkStatus();
}

UcxRequest UcxPeer::Close() {
  for (Arrival& message : messages_) message.request.Cancel(shared_.worker);
  for (LaneState& lane : lanes_) {
    for (Arrival& piece : lane.arrivals) piece.request.Cancel(shared_.worker);
  }
  if (endpoint_ == nullptr) return {};
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                   .flags = UCP_EP_CLOSE_FLAG_FORCE};
  return UcxRequest(ucx(), ucx().ucp_ep_close_nbx(
                               std::exchange(endpoint_, nullptr), &params));
}

UcxRequest UcxPeer::Post(Kind kind, int lane, const void* data, size_t bytes) {
  shared_.needs_sweep = true;
  if (broken_ != UCS_OK) return UcxRequest(ucx(), UCS_STATUS_PTR(broken_));
  sent_since_flush_ = true;
  const ucp_tag_t tag = (static_cast<ucp_tag_t>(shared_.rank) << kRankShift) |
                        (static_cast<ucp_tag_t>(lane) << kLaneShift) |
                        static_cast<ucp_tag_t>(kind);
  const ucp_request_param_t params{};
  return UcxRequest(
      ucx(), ucx().ucp_tag_send_nbx(endpoint_, data, bytes, tag, &params));
}

void UcxPeer::PostNote(Kind kind, int lane, std::string_view text) {
  if (broken_ != UCS_OK) return;
  Note& note = notes_.emplace_back(Note{.text = std::string(text)});
  note.request = Post(kind, lane, note.text.data(), note.text.size());
}

void UcxPeer::Accept(ucp_tag_message_h message,
                     const ucp_tag_recv_info_t& info) {
  shared_.needs_sweep = true;
  ++arrivals_;
  const auto kind = static_cast<Kind>(info.sender_tag);
  LaneState& lane = lanes_[static_cast<uint8_t>(info.sender_tag >> kLaneShift)];
  Arrival arrival{.bytes = info.length};
  if (kind == Kind::kPiece && !shared_.spare_blocks.empty()) {
    arrival.block = std::move(shared_.spare_blocks.back());
    shared_.spare_blocks.pop_back();
  }
  arrival.block.resize(std::max(arrival.block.size(), arrival.bytes));
  const ucp_request_param_t params{};
  arrival.request = UcxRequest(
      ucx(), ucx().ucp_tag_msg_recv_nbx(shared_.worker, arrival.block.data(),
                                        arrival.bytes, message, &params));
  switch (kind) {
    case Kind::kHello:
      greeted_ = true;
      break;
    case Kind::kMessage:
      messages_.push_back(std::move(arrival));
      break;
    case Kind::kPiece:
      lane.arrivals.push_back(std::move(arrival));
      break;
    case Kind::kReceipt:
      ++lane.receipts;
      break;
  }
}

bool UcxPeer::Succeeded(const UcxRequest& request) {
  const ucs_status_t status = request.status();
  if (UCS_STATUS_IS_ERR(status) && broken_ == UCS_OK) {
    broken_ = status;
    shared_.needs_sweep = true;
  }
  return status == UCS_OK;
}

bool UcxPeer::Sweep(bool drained, std::deque<PeerEvent>& events) {
  if (!loss_.empty()) return false;
  bool happened = false;
  for (; !messages_.empty() && Succeeded(messages_.front().request);
       messages_.pop_front()) {
    const Arrival& message = messages_.front();
    events.push_back(
        {.rank = rank_,
         .text = {reinterpret_cast<const char*>(message.block.data()),
                  message.bytes}});
    happened = true;
  }
  for (; !notes_.empty() && Succeeded(notes_.front().request);
       notes_.pop_front()) {
    happened = true;
  }
  for (LaneState& lane : lanes_) {
    for (; !lane.sends.empty() && Succeeded(lane.sends.front());
         lane.sends.pop_front()) {
      happened = true;
    }
  }
  if (flush_ && Succeeded(*flush_)) {
    flush_.reset();
    happened = true;
  }
  if (broken_ != UCS_OK && drained) {
    loss_ = absl::StrCat("its connection closed (",
                         ucx().ucs_status_string(broken_), ")");
    events.push_back({.rank = rank_, .lost = true, .text = loss_});
    happened = true;
  }
  return happened;
}

bool UcxPeer::HasRoom(int lane) {
  return lanes_[lane].lent - lanes_[lane].receipts < shared_.window;
}

uint64_t UcxPeer::Lend(int lane, Bytes piece, bool /*write_back*/) {
  lanes_[lane].sends.push_back(
      Post(Kind::kPiece, lane, piece.data(), piece.size()));
  return ++lanes_[lane].lent;
}

uint64_t UcxPeer::Returned(int lane) const {
  // A receipt counts too: the peer may leave before UCX confirms the send.
  const LaneState& state = lanes_[lane];
  return std::max(state.lent - state.sends.size(), state.receipts);
}

absl::StatusOr<Bytes> UcxPeer::Peek(int lane) {
  const std::deque<Arrival>& arrivals = lanes_[lane].arrivals;
  if (arrivals.empty() || !Succeeded(arrivals.front().request)) return Bytes();
  return Bytes(arrivals.front().block.data(), arrivals.front().bytes);
}

absl::Status UcxPeer::Return(int lane) {
  std::deque<Arrival>& arrivals = lanes_[lane].arrivals;
  shared_.spare_blocks.push_back(std::move(arrivals.front().block));
  arrivals.pop_front();
  ++arrivals_;
  PostNote(Kind::kReceipt, lane, {});
  return absl::OkStatus();
}

void UcxPeer::Send(std::string_view message) {
  PostNote(Kind::kMessage, 0, message);
}

bool UcxPeer::sending() const {
  return !notes_.empty() ||
         std::ranges::any_of(
             lanes_, [](const LaneState& lane) { return !lane.sends.empty(); });
}

// A finished send may still sit in a socket that closing would discard. A flush
// has the other side confirm it, at the price of a round trip, so one starts
// only when somebody asks.
bool UcxPeer::Flush() {
  if (broken_ != UCS_OK) return true;
  if (sending() || flush_) return false;
  if (!std::exchange(sent_since_flush_, false)) return true;
  const ucp_request_param_t params{};
  flush_.emplace(ucx(), ucx().ucp_ep_flush_nbx(endpoint_, &params));
  shared_.needs_sweep = true;
  return false;
}

}  // namespace halay::host
