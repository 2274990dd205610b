#include "runtime/rendezvous.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "coordinator/address.h"
#include "coordinator/printable.h"
#include "proto/coordinator.pb.h"
#include "runtime/blocked_signals.h"
#include "runtime/coordinator_link.h"
#include "runtime/host/host_transport.h"
#include "runtime/hosted_job.h"
#include "runtime/launch_contract.h"
#include "runtime/network/interfaces.h"
#include "runtime/timeline/timeline.h"
#include "runtime/variables.h"

namespace halay {
namespace {

// For reaching a coordinator that should be listening already.
constexpr absl::Duration kConnectTimeout = absl::Seconds(25);
constexpr absl::Duration kHeartbeatInterval = absl::Seconds(1);
// Beyond the heartbeat timeout, in which the coordinator names a frozen peer.
constexpr absl::Duration kPeerMargin = absl::Seconds(5);
// After the coordinator has gone. If it welcomed all ranks they connect anyway.
constexpr absl::Duration kOrphanTimeout = absl::Seconds(2);

// The wall clock may be set back, which must not hold up a heartbeat.
absl::Time SteadyNow() {
  return absl::UnixEpoch() +
         absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

absl::Status Check(const SessionOptions& options) {
  if (options.rank < 0 || (!options.elastic && options.rank >= options.size)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no rank ", options.rank, " in a job of size ", options.size));
  }
  if ((options.size > 1 || options.elastic) && options.coordinator.empty() &&
      options.hosted_job.empty()) {
    return absl::InvalidArgumentError(
        "a job of several ranks needs the coordinator's address");
  }
  if (options.local_rank < 0 || options.local_rank >= options.local_size) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no local rank ", options.local_rank, " among ",
                     options.local_size));
  }
  if (options.ranks_per_host < 0) {
    return absl::InvalidArgumentError("ranks_per_host is negative");
  }
  if (options.start_timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("start_timeout is not positive");
  }
  return absl::OkStatus();
}

// A program that fills in its options itself may still run under a launcher,
// whose token is for the launcher's coordinator alone.
absl::StatusOr<coordinator::Credentials> CredentialsOf(
    const SessionOptions& options) {
  const char* const launchers = std::getenv(kCoordinatorVariable);
  if (options.credentials.token.empty() && !options.credentials.uses_tls() &&
      launchers != nullptr && options.coordinator == launchers) {
    return coordinator::Credentials::FromEnvironment();
  }
  return options.credentials;
}

// Rank 0 would wait for ever for the spans of a rank that records none.
absl::Status CheckTimelines(const proto::Directory& directory) {
  const bool traced = directory.members(0).traced();
  for (int rank = 1; rank < directory.members_size(); ++rank) {
    if (directory.members(rank).traced() == traced) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "rank ", traced ? 0 : rank, " asks for a timeline, but rank ",
        traced ? rank : 0, " does not"));
  }
  return absl::OkStatus();
}

// UCX is slow to start, so ranks that expect to share memory do without it.
bool LacksNetwork(const proto::Directory& directory) {
  const auto& members = directory.members();
  return std::ranges::any_of(members,
                             [&](const proto::Member& member) {
                               return member.host() != members[0].host();
                             }) &&
         !std::ranges::all_of(members, &proto::Member::networked);
}

void WarnOfUnsharedMemory(const proto::Directory& directory) {
  for (int rank = 0; rank < directory.members_size(); ++rank) {
    const proto::Member& member = directory.members(rank);
    if (member.unshared().empty()) continue;
    absl::FPrintF(stderr,
                  "halay: warning: rank %d has no shared memory (%s); its "
                  "tensors go through the network, which is slower\n",
                  rank, coordinator::Printable(member.unshared()));
    return;
  }
}

// What the coordinator's messages mean for a rank that cannot read them yet.
struct News {
  std::atomic<bool> group_failed = false;
  std::atomic<bool> stream_ended = false;
};

// Registers until a group has formed and connected, or that cannot happen.
class Applicant {
 public:
  Applicant(const SessionOptions& options, coordinator::Address address,
            std::optional<proto::Welcome> last, Driver& driver);

  absl::StatusOr<Connections> Run();

 private:
  // These set `again_` with an error that another attempt may not meet.
  absl::Status Attempt();
  absl::Status Register();
  absl::StatusOr<proto::Directory> AwaitWelcome();
  absl::Status ConnectPeers(const proto::Directory& directory);
  absl::Status Explain(const absl::Status& end_of_stream);
  absl::Status AcceptVerdict(const proto::Verdict& verdict);
  // Ends a group that this rank cannot start, in the same words on all ranks.
  absl::Status ReportFailure(const absl::Status& cause);

  // For a hosted job. Sets the address, and the way to the other hosts.
  absl::StatusOr<coordinator::Credentials> Meet(HostOptions& host);
  absl::Duration ConnectTimeout() const;
  bool GivesUp();
  void BeatIfDue();
  // In good order, and without ending an elastic job.
  void Leave();
  proto::Group& group() { return *connections_.registration.mutable_group(); }

  const SessionOptions& options_;
  coordinator::Address address_;
  Driver& driver_;
  std::optional<proto::Welcome> last_;
  HostOptions host_;
  std::string unshared_;
  bool again_ = false;

  // Of the current attempt.
  std::shared_ptr<News> news_;
  Connections connections_;
  absl::Time last_beat_;
  std::optional<absl::Time> orphaned_;
};

Applicant::Applicant(const SessionOptions& options,
                     coordinator::Address address,
                     std::optional<proto::Welcome> last, Driver& driver)
    : options_(options),
      address_(std::move(address)),
      driver_(driver),
      last_(std::move(last)) {
  utsname machine{};
  uname(&machine);
  // Where the coordinator is on loopback, all ranks are on this machine, and
  // UCX stays on loopback too unless the user names its devices.
  const bool one_machine = options.coordinator.empty() || address_.IsLoopback();
  const bool split = options.ranks_per_host > 0 &&
                     (options.elastic || options.ranks_per_host < options.size);
  // An elastic rank learns its place from the welcome.
  host_ = {.rank = options.elastic ? 0 : options.rank,
           .size = options.elastic ? std::max(options.size, 2) : options.size,
           .host = options.host.empty() ? machine.nodename : options.host,
           .single_host = one_machine && !split,
           .loopback_only = one_machine && !IsSet("UCX_NET_DEVICES")};
  if (split) {
    absl::StrAppend(&host_.host, "/", options.rank / options.ranks_per_host);
  }
  if (host_.size == 1) return;
  if (const absl::Status status = HostTransport::CheckSharedMemory(host_);
      !status.ok()) {
    unshared_ = status.message();
    absl::StrAppend(&host_.host, "/rank", options.rank);
    host_.single_host = false;
  }
}

absl::StatusOr<Connections> Applicant::Run() {
  // Each new attempt follows a death, but a coordinator may keep dying.
  const absl::Time deadline = SteadyNow() + options_.start_timeout;
  for (;;) {
    again_ = false;
    absl::Status status = Attempt();
    if (status.ok()) return std::move(connections_);
    if (!again_ || SteadyNow() > deadline) return status;
    connections_ = {};
    while (driver_.AwaitCoordinator(absl::ZeroDuration())) {
    }
  }
}

absl::Status Applicant::Attempt() {
  if (absl::Status status = Register(); !status.ok()) return status;
  const absl::StatusOr<proto::Directory> directory = AwaitWelcome();
  if (!directory.ok()) return directory.status();
  if (absl::Status status = CheckTimelines(*directory); !status.ok()) {
    Leave();
    return status;
  }
  if (LacksNetwork(*directory)) {
    Leave();
    again_ = true;
    host_.single_host = false;
    return absl::DeadlineExceededError("the ranks did not connect in time");
  }
  if (absl::Status status = ConnectPeers(*directory); !status.ok()) {
    return ReportFailure(status);
  }
  if (group().rank() == 0) WarnOfUnsharedMemory(*directory);
  if (options_.timeline.empty()) return absl::OkStatus();

  // Only now have all ranks left an earlier session, which may write this file.
  absl::StatusOr<std::unique_ptr<Timeline>> timeline =
      Timeline::Create(group().rank(), group().size(), options_.timeline);
  if (!timeline.ok()) {
    ReportFailure(timeline.status()).IgnoreError();
    again_ = false;
    return timeline.status();
  }
  connections_.timeline = *std::move(timeline);
  return absl::OkStatus();
}

absl::StatusOr<coordinator::Credentials> Applicant::Meet(HostOptions& host) {
  absl::StatusOr<Meeting> meeting = MeetHostedJob(options_);
  if (!meeting.ok()) return meeting.status();
  address_ = meeting->address;
  // Left to itself, UCX may offer its peers a device that they cannot reach.
  if (!address_.IsLoopback() && !IsSet("UCX_NET_DEVICES")) {
    if (const auto interface = network::InterfaceToward(address_.host)) {
      host.network_devices =
          network::UcxDevices(interface->name, network::RdmaPorts());
    }
  }
  return std::move(meeting->credentials);
}

absl::Status Applicant::Register() {
  news_ = std::make_shared<News>();
  orphaned_.reset();
  HostOptions host = host_;
  const absl::StatusOr<coordinator::Credentials> credentials =
      options_.hosted_job.empty() ? CredentialsOf(options_) : Meet(host);
  if (!credentials.ok()) return credentials.status();
  host.gives_up = [this] { return GivesUp(); };
  absl::StatusOr<std::unique_ptr<HostTransport>> transport = [&] {
    const BlockedSignals blocked;
    return HostTransport::Create(host);
  }();
  if (!transport.ok()) return transport.status();
  connections_.transport = *std::move(transport);

  const auto listener = [&driver = driver_,
                         news = news_](CoordinatorEvent event) {
    if (!event.ok()) {
      news->stream_ended = true;
    } else if (event->has_verdict() || event->has_fault()) {
      news->group_failed = true;
    }
    driver.Post(std::move(event));
  };
  absl::StatusOr<std::unique_ptr<CoordinatorLink>> link =
      options_.coordinator.empty() && options_.hosted_job.empty()
          ? CoordinatorLink::Embed(listener)
          : CoordinatorLink::Connect(address_, *credentials, ConnectTimeout(),
                                     listener);
  // It may have met the last program of rank 0's, just before that ended.
  again_ = !link.ok() && !options_.hosted_job.empty() && options_.rank != 0;
  if (!link.ok()) return link.status();
  connections_.coordinator = *std::move(link);

  proto::Registration& registration = connections_.registration;
  registration.set_rank(options_.rank);
  registration.set_size(options_.size);
  registration.set_timeout_ms(
      absl::ToInt64Milliseconds(options_.start_timeout));
  registration.set_elastic(options_.elastic);
  registration.set_process_incarnation(options_.incarnation);
  if (last_) *registration.mutable_group() = last_->group();
  proto::Member& member = *registration.mutable_member();
  member.set_host(host.host);
  member.set_address(connections_.transport->address());
  member.set_traced(!options_.timeline.empty());
  member.set_pid(getpid());
  member.set_unshared(unshared_);
  member.set_networked(!host.single_host);
  proto::RankMessage message;
  *message.mutable_registration() = registration;
  connections_.coordinator->Send(std::move(message));
  last_beat_ = SteadyNow();
  return absl::OkStatus();
}

absl::StatusOr<proto::Directory> Applicant::AwaitWelcome() {
  // The coordinator keeps the deadline, since it knows who is missing. The link
  // ends the stream if that stops answering.
  std::optional<CoordinatorEvent> event;
  while (!(event = driver_.AwaitCoordinator(Driver::kInterruptionInterval))) {
    if (options_.interrupted && options_.interrupted()) {
      return absl::CancelledError("the start was interrupted");
    }
    BeatIfDue();
  }
  if (!event->ok()) return Explain(event->status());
  const proto::CoordinatorMessage& message = **event;
  if (message.has_verdict()) return AcceptVerdict(message.verdict());

  connections_.terms = message.welcome();
  connections_.terms.clear_directory();
  if (options_.elastic) {
    group() = message.welcome().group();
    // A newcomer stays one until a group of its has connected.
    if (last_) last_ = connections_.terms;
  } else {
    group().set_origin(message.incarnation());
    group().set_rank(options_.rank);
    group().set_size(options_.size);
  }
  proto::Directory directory;
  if (!directory.ParseFromString(message.welcome().directory()) ||
      directory.members_size() != group().size() || group().rank() < 0 ||
      group().rank() >= group().size()) {
    return absl::InternalError("the coordinator sent no fitting welcome");
  }
  return directory;
}

absl::Status Applicant::ConnectPeers(const proto::Directory& directory) {
  std::vector<PeerAddress> peers;
  for (const proto::Member& member : directory.members()) {
    peers.push_back({.host = member.host(), .address = member.address()});
    connections_.hosts.push_back(member.host());
  }
  if (options_.elastic) {
    connections_.transport->Renumber(group().rank(), group().size());
  }
  return connections_.transport->Connect(
      peers, absl::Seconds(HeartbeatTimeout(connections_.terms)) + kPeerMargin);
}

absl::Status Applicant::Explain(const absl::Status& end_of_stream) {
  if (absl::IsOutOfRange(end_of_stream)) {
    return absl::CancelledError(end_of_stream.message());
  }
  if (absl::IsAborted(end_of_stream)) return end_of_stream;
  again_ = absl::IsUnavailable(end_of_stream);
  return {end_of_stream.code(),
          absl::StrCat(
              "the coordinator at ",
              options_.coordinator.empty() ? address_.ToString()
                                           : options_.coordinator,
              again_ ? " was lost: " : " refused: ", end_of_stream.message())};
}

absl::Status Applicant::AcceptVerdict(const proto::Verdict& verdict) {
  again_ = options_.elastic;
  if (again_) Leave();
  return absl::AbortedError(verdict.message());
}

absl::Status Applicant::ReportFailure(const absl::Status& cause) {
  proto::RankMessage message;
  proto::Fault& fault = *message.mutable_fault();
  fault.set_kind(proto::Fault::FAILED);
  fault.set_rank(group().rank());
  fault.set_cause(cause.message());
  connections_.coordinator->Send(std::move(message));
  while (const auto event = driver_.AwaitCoordinator(kVerdictTimeout)) {
    if (!event->ok()) return Explain(event->status());
    if ((*event)->has_verdict()) return AcceptVerdict((*event)->verdict());
  }
  again_ = options_.elastic;
  return absl::AbortedError(cause.message());
}

absl::Duration Applicant::ConnectTimeout() const {
  return std::max(std::min(options_.start_timeout, kConnectTimeout),
                  absl::Seconds(last_ ? last_->restart_timeout_s() : 0));
}

bool Applicant::GivesUp() {
  BeatIfDue();
  if (news_->stream_ended && !orphaned_) orphaned_ = SteadyNow();
  return news_->group_failed ||
         (orphaned_ && SteadyNow() - *orphaned_ > kOrphanTimeout);
}

void Applicant::BeatIfDue() {
  if (SteadyNow() - last_beat_ < kHeartbeatInterval) return;
  last_beat_ = SteadyNow();
  connections_.coordinator->Heartbeat();
}

void Applicant::Leave() {
  proto::Leave leave;
  leave.set_regroups(true);
  connections_.coordinator->Leave(leave);
}

}  // namespace

absl::StatusOr<Connections> Rendezvous(const SessionOptions& options,
                                       std::optional<proto::Welcome> last,
                                       Driver& driver) {
  if (absl::Status status = Check(options); !status.ok()) return status;
  absl::StatusOr<coordinator::Address> address = coordinator::Address();
  if (!options.coordinator.empty()) {
    address = coordinator::Address::Parse(options.coordinator);
  }
  if (!address.ok()) return address.status();
  return Applicant(options, *std::move(address), std::move(last), driver).Run();
}

}  // namespace halay
