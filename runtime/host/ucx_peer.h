#ifndef HALAY_RUNTIME_HOST_UCX_PEER_H_
#define HALAY_RUNTIME_HOST_UCX_PEER_H_

#include <ucp/api/ucp.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/host/lane.h"
#include "runtime/host/peer.h"
#include "runtime/host/ucx_library.h"
#include "runtime/peer_link.h"

namespace halay::host {

// Owns what a non-blocking UCX call returned.
class UcxRequest {
 public:
  UcxRequest() = default;
  UcxRequest(const UcxLibrary& ucx, ucs_status_ptr_t result);

  // UCS_INPROGRESS until the operation has ended.
  ucs_status_t status() const;
  void Cancel(ucp_worker_h worker);

 private:
  struct Releaser {
    void operator()(void* request) const { ucx->ucp_request_free(request); }
    const UcxLibrary* ucx;
  };

  std::unique_ptr<void, Releaser> pending_;
  ucs_status_t immediate_ = UCS_OK;
};

// What the peers of one worker have in common.
struct UcxShared {
  UcxLibrary ucx;
  ucp_worker_h worker = nullptr;
  int rank = 0;
  // How many pieces one lane may have on loan to one peer. This is what bounds
  // the memory that a receiver needs.
  uint64_t window = 1;
  // Blocks that pieces were received into, for reuse.
  std::vector<std::vector<std::byte>> spare_blocks;
  // Whether a peer may have changed since each was last swept.
  bool needs_sweep = false;
};

// A rank on another host. Lending it a piece sends it a copy.
class UcxPeer final : public Peer {
 public:
  static int SenderOf(ucp_tag_t tag);

  UcxPeer(UcxShared& shared, int rank) : shared_(shared), rank_(rank) {}

  // Opens the endpoint and says hello, which makes UCX connect. Only a
  // connected endpoint reports a death.
  absl::Status Open(std::string_view address);
  // Whether the hellos have passed both ways.
  bool connected() const { return greeted_ && notes_.empty(); }

  // Starts to receive a message of this peer that the worker has probed.
  void Accept(ucp_tag_message_h message, const ucp_tag_recv_info_t& info);

  uint64_t arrivals() const { return arrivals_; }

  // Collects finished requests, and returns whether there were any. A loss is
  // reported only when the worker is `drained`, so that it follows all that
  // arrived.
  bool Sweep(bool drained, std::deque<PeerEvent>& events);

  // Abandons everything in flight, without waiting for the other side.
  UcxRequest Close();

  bool Reaches(Bytes /*piece*/) const override { return true; }
  bool HasRoom(int lane) override;
  uint64_t Lend(int lane, Bytes piece, bool write_back) override;
  uint64_t Returned(int lane) const override;
  absl::StatusOr<Bytes> Peek(int lane) override;
  absl::Status Return(int lane) override;
  std::string_view loss() const override { return loss_; }
  void Send(std::string_view message) override;
  bool Flush() override;

 private:
  enum class Kind : uint8_t { kHello, kMessage, kPiece, kReceipt };

  // Anything that is sent but a piece. A deque keeps `text` in place.
  struct Note {
    std::string text;
    UcxRequest request;
  };

  struct Arrival {
    std::vector<std::byte> block;  // Reused, so it may be longer than `bytes`.
    size_t bytes = 0;
    UcxRequest request;
  };

  struct LaneState {
    uint64_t lent = 0;
    uint64_t receipts = 0;
    std::deque<UcxRequest> sends;
    std::deque<Arrival> arrivals;
  };

  const UcxLibrary& ucx() const { return shared_.ucx; }
  UcxRequest Post(Kind kind, int lane, const void* data, size_t bytes);
  void PostNote(Kind kind, int lane, std::string_view text);
  // Whether `request` has ended well. A failure breaks the connection.
  bool Succeeded(const UcxRequest& request);
  bool sending() const;

  UcxShared& shared_;
  const int rank_;
  ucp_ep_h endpoint_ = nullptr;

  std::array<LaneState, kLendingLanes> lanes_;
  std::deque<Note> notes_;
  std::deque<Arrival> messages_;
  bool greeted_ = false;
  uint64_t arrivals_ = 0;  // Messages accepted, and pieces read.

  std::optional<UcxRequest> flush_;
  bool sent_since_flush_ = false;

  ucs_status_t broken_ = UCS_OK;
  std::string loss_;
};

}  // namespace halay::host

#endif  // HALAY_RUNTIME_HOST_UCX_PEER_H_
