#include "runtime/hosted_job.h"

#include <openssl/rand.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "runtime/blocked_signals.h"
#include "runtime/host/posix.h"
#include "runtime/hosted_coordinator.h"
#include "runtime/launch_contract.h"
#include "runtime/network/sockets.h"

namespace halay {
namespace {

using host::Descriptor;

constexpr const char* kLoopback = "127.0.0.1";
constexpr absl::Duration kRetryInterval = absl::Milliseconds(50);
constexpr absl::Duration kAnswerTimeout = absl::Seconds(2);

// On one machine, rank 0 tells the others its port and token over this abstract
// socket. Both ends check the other's user, so nothing need be configured.
class Desk {
 public:
  explicit Desk(const SessionOptions& options) {
    absl::StrCat("halay-job ", geteuid(), " ", options.hosted_job)
        .copy(name_.sun_path + 1, sizeof(name_.sun_path) - 1);
  }

  // Answers from now on, for as long as the process lives.
  absl::Status Open(const Meeting& meeting) {
    Descriptor listener = NewSocket();
    if (bind(listener.get(), name(), sizeof(name_)) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0) {
      return absl::ErrnoToStatus(
          errno, "cannot be rank 0; another process of this job may be");
    }
    const BlockedSignals blocked;
    std::thread(
        Answer, std::move(listener),
        absl::StrCat(meeting.address.port, " ", meeting.credentials.token))
        .detach();
    return absl::OkStatus();
  }

  absl::Status Ask(Meeting& meeting) const {
    const Descriptor caller = NewSocket();
    const timeval patience = absl::ToTimeval(kAnswerTimeout);
    setsockopt(caller.get(), SOL_SOCKET, SO_RCVTIMEO, &patience,
               sizeof(patience));
    std::array<char, 2048> answer = {};
    if (connect(caller.get(), name(), sizeof(name_)) == 0 && IsOurs(caller) &&
        recv(caller.get(), answer.data(), answer.size() - 1, 0) > 0) {
      const std::pair<std::string, std::string> parts =
          absl::StrSplit(answer.data(), absl::MaxSplits(' ', 1));
      meeting.credentials.token = parts.second;
      if (absl::SimpleAtoi(parts.first, &meeting.address.port)) {
        return absl::OkStatus();
      }
    }
    return absl::UnavailableError("no rank 0 of this job is on this machine");
  }

 private:
  static Descriptor NewSocket() {
    return Descriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  }

  static bool IsOurs(const Descriptor& connection) {
    ucred peer = {};
    socklen_t size = sizeof(peer);
    return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer,
                      &size) == 0 &&
           peer.uid == geteuid();
  }

  static void Answer(const Descriptor& listener, const std::string& answer) {
    pthread_setname_np(pthread_self(), "halay");  // For the thread census.
    for (;;) {
      const Descriptor caller(
          accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!caller.valid()) {
        absl::SleepFor(kRetryInterval);
      } else if (IsOurs(caller)) {
        send(caller.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
      }
    }
  }

  const sockaddr* name() const {
    return reinterpret_cast<const sockaddr*>(&name_);
  }

  sockaddr_un name_ = {.sun_family = AF_UNIX};
};

// These belong to the process, not to a session: a peer may begin its next
// session before rank 0 has ended its last.
class HostedJobs {
 public:
  absl::StatusOr<Meeting> Host(const SessionOptions& options, Meeting meeting) {
    const absl::MutexLock lock(mutex_);
    Job& job = jobs_[options.hosted_job];
    if (job.coordinator != nullptr) return job.meeting;

    const bool one_machine = options.coordinator.empty();
    if (one_machine && meeting.credentials.token.empty()) {
      std::string random(32, '\0');
      if (RAND_bytes(reinterpret_cast<unsigned char*>(random.data()),
                     static_cast<int>(random.size())) != 1) {
        return absl::InternalError("cannot draw a token for the job");
      }
      meeting.credentials.token = absl::BytesToHexString(random);
    }
    // A host may know its own name by another address than its peers do.
    coordinator::Address listen = meeting.address;
    if (!listen.IsLoopback()) listen.host = "0.0.0.0";
    absl::StatusOr<std::unique_ptr<HostedCoordinator>> coordinator =
        HostedCoordinator::Start(options.size, listen, meeting.credentials, "");
    if (!coordinator.ok()) {
      return absl::FailedPreconditionError(absl::StrCat(
          coordinator.status().message(), "; ", kCoordinatorVariable,
          "=HOST:PORT, with rank 0's host, chooses another port"));
    }
    meeting.address.port = (*coordinator)->port();
    if (one_machine) {
      absl::Status status = Desk(options).Open(meeting);
      if (!status.ok()) return status;
    }
    job = {meeting, *std::move(coordinator)};
    return meeting;
  }

 private:
  struct Job {
    Meeting meeting;
    std::unique_ptr<HostedCoordinator> coordinator;
  };

  absl::Mutex mutex_;
  std::map<std::string, Job> jobs_ ABSL_GUARDED_BY(mutex_);
};

absl::Status AwaitRankZero(const SessionOptions& options,
                           absl::FunctionRef<absl::Status()> ask) {
  const absl::Time start = absl::Now();
  for (;;) {
    absl::Status status = ask();
    if (status.ok()) return status;
    if (options.interrupted && options.interrupted()) {
      return absl::CancelledError("the start was interrupted");
    }
    const absl::Duration waited = absl::Now() - start;
    if (waited > options.start_timeout) {
      return absl::UnavailableError(absl::StrCat(
          "rank 0 did not start the coordinator within ",
          absl::FormatDuration(options.start_timeout), ": ", status.message()));
    }
    // Many ranks may be asking one name server.
    absl::SleepFor(std::clamp(waited / 10, kRetryInterval, absl::Seconds(1)));
  }
}

}  // namespace

absl::StatusOr<Meeting> MeetHostedJob(const SessionOptions& options) {
  Meeting meeting = {{.host = kLoopback}, options.credentials};
  if (!options.coordinator.empty()) {
    const absl::StatusOr<coordinator::Address> address =
        coordinator::Address::Parse(options.coordinator);
    if (!address.ok()) return address.status();
    meeting.address = *address;
  } else if (options.local_size < options.size) {
    return absl::InvalidArgumentError(absl::StrCat(
        "this job has several hosts, and its launcher does not say which has "
        "rank 0; give every rank ",
        kCoordinatorVariable, "=HOST:PORT, with that host and a free port"));
  }
  if (!meeting.address.IsLoopback() && meeting.credentials.token.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a job of several hosts needs a secret; give every rank the same ",
        kTokenVariable, " or ", kTokenFileVariable,
        ", such as the output of `openssl rand -hex 32`"));
  }
  if (options.rank == 0) {
    static absl::NoDestructor<HostedJobs> jobs;
    return jobs->Host(options, std::move(meeting));
  }
  absl::Status status = AwaitRankZero(options, [&] {
    return options.coordinator.empty()
               ? Desk(options).Ask(meeting)
               : network::Knock(meeting.address.host, meeting.address.port,
                                kAnswerTimeout);
  });
  if (!status.ok()) return status;
  return meeting;
}

}  // namespace halay
