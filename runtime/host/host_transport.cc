#include "runtime/host/host_transport.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "runtime/host/adasum.h"
#include "runtime/host/arena.h"
#include "runtime/host/executor.h"
#include "runtime/host/local_handshake.h"
#include "runtime/host/local_peer.h"
#include "runtime/host/mailbox.h"
#include "runtime/host/patience.h"
#include "runtime/host/plan.h"
#include "runtime/host/posix.h"
#include "runtime/host/topology.h"
#include "runtime/host/ucx_network.h"

namespace halay {
namespace host {
namespace {

// A caller that never sleeps pays for a look at the sockets only this often.
constexpr uint64_t kCallsPerLook = 256;

// Every rank's address, taken apart.
struct Directory {
  std::vector<std::string> hosts;
  std::vector<std::string> listeners;
  std::vector<std::string> workers;
};

Staging StagingFor(size_t ranks, const Tuning& tuning) {
  return {.block_bytes = Planner::BlockBytes(tuning),
          // Enough to fill one block for each owner while it reads another.
          .blocks_per_lane = std::clamp<size_t>(ranks * 2, 4, 32)};
}

absl::StatusOr<Tuning> TuningOf(const HostOptions& options) {
  return options.tuning ? *options.tuning : Tuning::FromEnvironment();
}

class Transport final : public HostTransport, Backend, PeerLink {
 public:
  Transport(HostOptions options, const Tuning& tuning)
      : options_(std::move(options)), tuning_(tuning) {}
  ~Transport() override {
    // Nobody may read the user's buffers once the executor has let go of them.
    Abandon();
    network_.reset();
  }

  absl::Status Start();

  std::string address() const override {
    return absl::StrCat(tuning_.ToString(), "\n", listener_.name, "\n",
                        network_ ? network_->address() : "");
  }
  void Renumber(int rank, int size) override {
    options_.rank = rank;
    options_.size = size;
    if (network_) network_->set_rank(rank);
  }
  absl::Status Connect(const std::vector<PeerAddress>& ranks,
                       absl::Duration timeout) override;
  Backend& backend() override { return *this; }
  PeerLink& link() override { return *this; }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes) override;
  void Launch(Bucket bucket) override;
  absl::StatusOr<bool> Progress() override;
  uint64_t completed() const override { return executor_->completed(); }

  void Send(int rank, std::string_view message) override;
  bool Flushed() const override;
  std::optional<PeerEvent> Receive() override;
  uint64_t arrivals(int rank) const override {
    const UcxPeer* peer = network_ ? network_->peer(rank) : nullptr;
    return peer != nullptr ? peer->arrivals() : 0;
  }
  bool PrepareToSleep() override;
  int descriptor() const override { return epoll_.get(); }

 private:
  absl::StatusOr<Directory> Parse(const std::vector<PeerAddress>& ranks) const;
  absl::Status ConnectNeighbours(const Directory& directory,
                                 size_t header_bytes, Patience& patience);
  // `neighbour` is the one whose loss the descriptor shows, if any.
  absl::Status Watch(int fd, LocalPeer* neighbour);
  absl::Status Enqueue(Bucket bucket);
  bool LookAtDescriptors();
  bool Advance();
  void Abandon();
  // For work that this rank gives itself while one of its threads sleeps.
  void WakeSelf() const {
    if (asleep_) eventfd_write(doorbell_.get(), 1);
  }
  Mailbox& mailbox() const {
    return *reinterpret_cast<Mailbox*>(arena_->header());
  }

  HostOptions options_;
  const Tuning tuning_;
  Descriptor epoll_;
  Descriptor doorbell_;
  Listener listener_;

  std::optional<Topology> topology_;
  std::optional<Planner> planner_;
  std::shared_ptr<Arena> arena_;
  std::vector<std::unique_ptr<LocalPeer>> neighbours_;
  std::unique_ptr<UcxNetwork> network_;
  std::vector<Peer*> peers_;  // By rank; null for this one.
  std::optional<Executor> executor_;

  std::atomic<bool> warned_of_private_memory_ = false;
  std::deque<PeerEvent> events_;
  absl::Status failure_;
  uint64_t calls_ = 0;
  uint64_t sleeps_ = 0;
  bool asleep_ = false;
  // PrepareToSleep did some work, which the next Progress must own up to.
  bool unreported_ = false;
};

absl::Status Transport::Start() {
  epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  doorbell_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!epoll_.valid() || !doorbell_.valid()) {
    return absl::ErrnoToStatus(errno, "cannot create a descriptor to wait on");
  }
  if (options_.size > 1) {
    absl::StatusOr<Listener> listener = Listen();
    if (!listener.ok()) return listener.status();
    listener_ = *std::move(listener);
  }
  if (options_.size > 1 && !options_.single_host) {
    auto network = UcxNetwork::Create(options_.rank, options_.loopback_only,
                                      options_.network_devices);
    if (!network.ok()) return network.status();
    network_ = *std::move(network);
  }
  return Watch(doorbell_.get(), nullptr);
}

absl::Status Transport::Watch(int fd, LocalPeer* neighbour) {
  // A neighbour hangs up only once.
  epoll_event event{
      .events = neighbour != nullptr ? EPOLLRDHUP | EPOLLONESHOT : EPOLLIN,
      .data = {.ptr = neighbour}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return absl::ErrnoToStatus(errno, "cannot watch a descriptor");
  }
  return absl::OkStatus();
}

absl::StatusOr<Directory> Transport::Parse(
    const std::vector<PeerAddress>& ranks) const {
  if (std::cmp_not_equal(ranks.size(), options_.size)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "got ", ranks.size(), " addresses for ", options_.size, " ranks"));
  }
  Directory directory;
  const std::string tuning = tuning_.ToString();
  for (const PeerAddress& rank : ranks) {
    const auto refuse = [&](const auto&... cause) {
      return absl::InvalidArgumentError(absl::StrCat(
          "rank ", directory.hosts.size(), " on host ", rank.host, cause...));
    };
    const std::vector<std::string_view> fields =
        absl::StrSplit(rank.address, absl::MaxSplits('\n', 2));
    if (fields.size() != 3) return refuse(" gave an unreadable address");
    if (fields[0] != tuning) {
      return refuse(" has ", fields[0], ", but rank ", options_.rank, " has ",
                    tuning);
    }
    if (rank.host != ranks[options_.rank].host &&
        (fields[2].empty() || !network_)) {
      return refuse(" cannot be reached from host ", options_.host,
                    ": the job was set up for a single host");
    }
    directory.hosts.push_back(rank.host);
    directory.listeners.emplace_back(fields[1]);
    directory.workers.emplace_back(fields[2]);
  }
  return directory;
}

absl::Status Transport::Connect(const std::vector<PeerAddress>& ranks,
                                absl::Duration timeout) {
  if (topology_) return absl::FailedPreconditionError("already connected");
  Patience patience(timeout, options_.gives_up);
  const absl::StatusOr<Directory> directory = Parse(ranks);
  if (!directory.ok()) return directory.status();
  const Topology& topology = topology_.emplace(directory->hosts);
  peers_.resize(options_.size);

  const size_t members =
      topology.Members(topology.HostOf(options_.rank)).size();
  planner_.emplace(topology, options_.rank, tuning_);
  Staging staging = StagingFor(options_.size, tuning_);
  const size_t header_bytes = Mailbox::BytesFor(members) + staging.bytes();
  auto arena = Arena::Create(header_bytes, /*shared=*/members > 1);
  if (!arena.ok()) return arena.status();
  arena_ = *std::move(arena);
  staging.data = arena_->header() + Mailbox::BytesFor(members);

  absl::Status status = ConnectNeighbours(*directory, header_bytes, patience);
  if (topology.hosts() == 1) network_.reset();
  if (network_) {
    if (status.ok()) status = network_->Open(topology, directory->workers);
    if (status.ok()) status = network_->AwaitPeers(topology, patience, events_);
    if (status.ok()) status = Watch(network_->descriptor(), nullptr);
    for (int rank = 0; status.ok() && rank < options_.size; ++rank) {
      if (Peer* peer = network_->peer(rank)) peers_[rank] = peer;
    }
  }
  if (!status.ok()) return status;
  executor_.emplace(
      topology, std::vector<Channel*>(peers_.begin(), peers_.end()), staging);
  return absl::OkStatus();
}

absl::Status Transport::ConnectNeighbours(const Directory& directory,
                                          size_t header_bytes,
                                          Patience& patience) {
  const Listener listener = std::move(listener_);
  absl::StatusOr<std::vector<Neighbour>> met =
      MeetNeighbours(listener,
                     {.rank = options_.rank,
                      .memory = arena_->file().get(),
                      .doorbell = doorbell_.get()},
                     *topology_, directory.listeners, patience);
  if (!met.ok()) return met.status();
  for (Neighbour& neighbour : *met) {
    const int rank = neighbour.rank;
    auto header = Map(neighbour.memory, 0, header_bytes, PROT_READ);
    if (!header.ok()) return header.status();
    LocalPeer& peer = *neighbours_.emplace_back(std::make_unique<LocalPeer>(
        *arena_, std::move(neighbour), *std::move(header),
        mailbox().port(topology_->LocalIndex(rank)),
        topology_->LocalIndex(options_.rank)));
    peers_[rank] = &peer;
    if (absl::Status status = Watch(peer.socket(), &peer); !status.ok()) {
      return status;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Buffer>> Transport::Allocate(size_t bytes) {
  absl::StatusOr<std::unique_ptr<Buffer>> shared = arena_->Allocate(bytes);
  if (shared.ok()) return shared;
  absl::StatusOr<std::unique_ptr<Buffer>> own = Arena::AllocatePrivate(bytes);
  if (own.ok() && !warned_of_private_memory_.exchange(true)) {
    absl::FPrintF(stderr,
                  "halay: warning: rank %d %s; it uses private memory, which "
                  "costs one more copy\n",
                  options_.rank, shared.status().message());
  }
  return own;
}

void Transport::Launch(Bucket bucket) {
  if (failure_.ok()) {
    failure_ = Enqueue(std::move(bucket));
    if (!failure_.ok()) Abandon();
  }
  WakeSelf();
}

absl::Status Transport::Enqueue(Bucket bucket) {
  // A joined rank has nothing to give or get, so the others leave it out.
  Ranks active;
  if (!bucket.joined.empty()) {
    std::ranges::copy_if(
        bucket.ranks, std::back_inserter(active),
        [&](int rank) { return std::ranges::count(bucket.joined, rank) == 0; });
  }
  const Ranks& members = bucket.joined.empty() ? bucket.ranks : active;
  if (bucket.transfers.empty() ||
      !std::ranges::binary_search(members, options_.rank)) {
    executor_->Launch({});
    return absl::OkStatus();
  }

  const Collective& first = bucket.transfers.front().collective;
  Plan last;
  if (first.kind == CollectiveKind::kAllreduce &&
      first.reduce == ReduceOp::kAdasum && members.size() > 1) {
    absl::StatusOr<std::vector<Plan>> plans =
        PlanAdasum(bucket, members, options_.rank, *planner_);
    if (!plans.ok()) return plans.status();
    last = std::move(plans->back());
    plans->pop_back();
    for (Plan& plan : *plans) executor_->Launch(std::move(plan));
  } else {
    last = planner_->Make(bucket.transfers, members,
                          static_cast<int>(bucket.ranks.size()));
  }
  last.transfers = std::move(bucket.transfers);
  executor_->Launch(std::move(last));
  return absl::OkStatus();
}

absl::StatusOr<bool> Transport::Progress() {
  if (!failure_.ok()) return failure_;
  bool happened = std::exchange(unreported_, false);
  const bool slept = std::exchange(asleep_, false);
  if (slept) mailbox().sleep.store(0);
  if (slept || ++calls_ % kCallsPerLook == 0) happened |= LookAtDescriptors();
  happened |= Advance();
  if (!failure_.ok()) return failure_;
  return happened;
}

bool Transport::LookAtDescriptors() {
  std::array<epoll_event, 16> ready{};
  const int count = epoll_wait(epoll_.get(), ready.data(), ready.size(), 0);
  bool lost = false;
  for (int i = 0; i < count; ++i) {
    if (auto* neighbour = static_cast<LocalPeer*>(ready[i].data.ptr)) {
      neighbour->MarkLost(events_);
      lost = true;
    } else {
      eventfd_t rings = 0;
      eventfd_read(doorbell_.get(), &rings);
    }
  }
  return lost;
}

bool Transport::Advance() {
  bool happened = network_ && network_->Progress(events_);
  const std::vector<uint64_t> freed = arena_->TakeFreed();
  for (const std::unique_ptr<LocalPeer>& neighbour : neighbours_) {
    for (const uint64_t buffer : freed) neighbour->Retire(buffer);
    happened |= neighbour->Exchange(events_);
  }
  const absl::StatusOr<bool> moved = executor_->Progress();
  if (!moved.ok()) {
    failure_ = moved.status();
    Abandon();
  }
  return moved.value_or(true) || happened;
}

void Transport::Abandon() {
  if (executor_ && !executor_->idle()) mailbox().abandoned.store(1);
}

void Transport::Send(int rank, std::string_view message) {
  peers_[rank]->Send(message);
  // A neighbour rings when its ring has room again, but UCX must be armed anew.
  if (network_ && network_->peer(rank) != nullptr) WakeSelf();
}

bool Transport::Flushed() const {
  bool flushed = true;
  for (Peer* peer : peers_) {
    if (peer != nullptr) flushed &= peer->Flush();
  }
  if (network_ && network_->needs_progress()) WakeSelf();
  return flushed;
}

std::optional<PeerEvent> Transport::Receive() {
  if (events_.empty()) return std::nullopt;
  PeerEvent event = std::move(events_.front());
  events_.pop_front();
  return event;
}

bool Transport::PrepareToSleep() {
  if (unreported_ || !events_.empty() || !failure_.ok()) return false;
  // Whatever this last look misses comes after the flag, and so rings.
  asleep_ = true;
  mailbox().sleep.store(++sleeps_);
  unreported_ = Advance();
  return !unreported_ && (!network_ || network_->Arm());
}

}  // namespace
}  // namespace host

absl::Status HostTransport::CheckSharedMemory(const HostOptions& options) {
  // Bad options are for Create to report.
  const host::Tuning tuning = host::TuningOf(options).value_or(host::Tuning());
  const size_t ranks = std::max(options.size, 1);
  // Who shares a host is not known yet, so this is the largest header.
  const size_t header_bytes =
      host::Mailbox::BytesFor(ranks) + host::StagingFor(ranks, tuning).bytes();
  return host::Arena::Create(header_bytes, /*shared=*/true).status();
}

absl::StatusOr<std::unique_ptr<HostTransport>> HostTransport::Create(
    const HostOptions& options) {
  if (options.rank < 0 || options.rank >= options.size) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no rank ", options.rank, " in a job of ", options.size));
  }
  const absl::StatusOr<host::Tuning> tuning = host::TuningOf(options);
  if (!tuning.ok()) return tuning.status();
  auto transport = std::make_unique<host::Transport>(options, *tuning);
  if (absl::Status status = transport->Start(); !status.ok()) return status;
  return transport;
}

}  // namespace halay
