#include "runtime/host/ucx_network.h"

#include <poll.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"

namespace halay::host {
namespace {

// Pieces that one lane keeps in flight, shared out among the other hosts.
constexpr int kPiecesInFlight = 8;
// A forced close is local and ends at once. This only bounds the loop.
constexpr int kMaxClosingRounds = 1000;

}  // namespace

absl::StatusOr<std::unique_ptr<UcxNetwork>> UcxNetwork::Create(
    int rank, bool loopback_only, const std::string& devices) {
  const absl::StatusOr<UcxLibrary> library = UcxLibrary::Load();
  if (!library.ok()) return library.status();
  std::unique_ptr<UcxNetwork> network(new UcxNetwork);
  network->shared_.ucx = *library;
  network->shared_.rank = rank;
  absl::Status status = network->StartContext(loopback_only, devices);
  if (status.ok()) status = network->StartWorker();
  if (!status.ok()) return status;
  return network;
}

absl::Status UcxNetwork::Check(ucs_status_t status,
                               std::string_view action) const {
  if (status == UCS_OK) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("UCX cannot ", action, ": ", ucx().Explain(status)));
}

absl::Status UcxNetwork::StartContext(bool loopback_only,
                                      const std::string& devices) {
  ucp_config_t* config = nullptr;
  ucs_status_t status = ucx().ucp_config_read(nullptr, nullptr, &config);
  if (status != UCS_OK) return Check(status, "read its settings");
  const auto set = [&](const char* name, const char* value) {
    if (status == UCS_OK) {
      status = ucx().ucp_config_modify(config, name, value);
    }
  };
  if (!devices.empty()) set("NET_DEVICES", devices.c_str());
  if (loopback_only) {
    set("TLS", "tcp");
    set("NET_DEVICES", "lo");
  } else if (std::getenv("UCX_TLS") == nullptr) {
    // UCX never serves the ranks of one host, so it needs no shared memory.
    set("TLS", "^sm");
  }
  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
  if (status == UCS_OK) {
    status = ucx().ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params,
                                    config, &context_);
  }
  ucx().ucp_config_release(config);
  return Check(status, "start");
}

absl::Status UcxNetwork::StartWorker() {
  const ucp_worker_params_t params{
      .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE |
                                             UCP_WORKER_ATTR_FIELD_ADDRESS};
  ucs_status_t status =
      ucx().ucp_worker_create(context_, &params, &shared_.worker);
  if (status == UCS_OK) {
    status = ucx().ucp_worker_get_efd(shared_.worker, &descriptor_);
  }
  if (status == UCS_OK) {
    status = ucx().ucp_worker_query(shared_.worker, &attributes);
  }
  if (status != UCS_OK) return Check(status, "create a worker");
  address_.assign(reinterpret_cast<const char*>(attributes.address),
                  attributes.address_length);
  ucx().ucp_worker_release_address(shared_.worker, attributes.address);
  if (attributes.thread_mode == UCS_THREAD_MODE_SINGLE) {
    return absl::FailedPreconditionError(
        "this build of UCX cannot be called from more than one thread");
  }
  return absl::OkStatus();
}

UcxNetwork::~UcxNetwork() {
  // All endpoints close before the worker runs again: a pending send may point
  // at memory that the user has taken back.
  std::vector<UcxRequest> closing;
  for (const std::unique_ptr<UcxPeer>& peer : peers_) {
    if (peer) closing.push_back(peer->Close());
  }
  for (int round = 0; round < kMaxClosingRounds && !closing.empty(); ++round) {
    ucx().ucp_worker_progress(shared_.worker);
    std::erase_if(closing, [](const UcxRequest& request) {
      return request.status() != UCS_INPROGRESS;
    });
  }
  closing.clear();
  peers_.clear();
  if (shared_.worker != nullptr) {
    // UCX would print a warning for each message that nobody took.
    AcceptArrivals();
    ucx().ucp_worker_destroy(shared_.worker);
  }
  if (context_ != nullptr) ucx().ucp_cleanup(context_);
}

absl::Status UcxNetwork::Open(const Topology& topology,
                              const std::vector<std::string>& addresses) {
  shared_.window = std::max(2, kPiecesInFlight / (topology.hosts() - 1));
  peers_.resize(topology.size());
  for (int rank = 0; rank < topology.size(); ++rank) {
    if (topology.HostOf(rank) == topology.HostOf(shared_.rank)) continue;
    peers_[rank] = std::make_unique<UcxPeer>(shared_, rank);
    const absl::Status status = peers_[rank]->Open(addresses[rank]);
    if (!status.ok()) {
      return absl::UnavailableError(absl::StrCat(
          "cannot reach ", topology.Describe(rank), ": ", status.message()));
    }
  }
  return absl::OkStatus();
}

absl::Status UcxNetwork::AwaitPeers(const Topology& topology,
                                    Patience& patience,
                                    std::deque<PeerEvent>& events) {
  for (int rank = 0; rank < topology.size(); ++rank) {
    while (peers_[rank] && !peers_[rank]->connected()) {
      if (!peers_[rank]->loss().empty()) {
        return absl::UnavailableError(absl::StrCat("cannot reach ",
                                                   topology.Describe(rank),
                                                   ": ", peers_[rank]->loss()));
      }
      const absl::StatusOr<int> timeout =
          patience.NextTimeout(topology.Describe(rank));
      if (!timeout.ok()) return timeout.status();
      if (Progress(events) || !Arm()) continue;
      pollfd watched{.fd = descriptor_, .events = POLLIN};
      poll(&watched, 1, *timeout);
    }
  }
  return absl::OkStatus();
}

// Everything is received as it comes. The senders' windows bound how much.
bool UcxNetwork::AcceptArrivals() {
  bool any = false;
  ucp_tag_recv_info_t info{};
  while (ucp_tag_message_h message = ucx().ucp_tag_probe_nb(
             shared_.worker, /*tag=*/0, /*tag_mask=*/0, /*remove=*/1, &info)) {
    const auto sender = static_cast<size_t>(UcxPeer::SenderOf(info.sender_tag));
    if (sender < peers_.size() && peers_[sender]) {
      peers_[sender]->Accept(message, info);
    } else {
      const ucp_request_param_t params{};
      const UcxRequest discarded(
          ucx(), ucx().ucp_tag_msg_recv_nbx(shared_.worker, nullptr, 0, message,
                                            &params));
    }
    any = true;
  }
  return any;
}

bool UcxNetwork::Progress(std::deque<PeerEvent>& events) {
  const bool busy = ucx().ucp_worker_progress(shared_.worker) != 0;
  bool happened = AcceptArrivals() || busy;
  if (!busy && !shared_.needs_sweep) return happened;
  // A busy round is followed by another sweep, which may then report a loss.
  shared_.needs_sweep = busy;
  for (const std::unique_ptr<UcxPeer>& peer : peers_) {
    if (peer) happened |= peer->Sweep(/*drained=*/!busy, events);
  }
  return happened;
}

bool UcxNetwork::Arm() {
  return !shared_.needs_sweep && ucx().ucp_worker_arm(shared_.worker) == UCS_OK;
}

}  // namespace halay::host
