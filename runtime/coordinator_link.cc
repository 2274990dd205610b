#include "runtime/coordinator_link.h"

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "coordinator/access.h"
#include "coordinator/address.h"
#include "coordinator/coordinator.h"
#include "coordinator/options.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/support/client_callback.h"
#include "proto/coordinator.grpc.pb.h"
#include "proto/coordinator.pb.h"

namespace halay {
namespace {

constexpr absl::Duration kLeaveTimeout = absl::Seconds(5);
// Where it may be that nobody listens.
constexpr absl::Duration kUnwelcomedLeaveTimeout = absl::Seconds(1);
// For a launcher to kill a frozen coordinator, which is the cleaner end.
constexpr int kRestartMarginSeconds = 5;

class Stream final : public grpc::ClientBidiReactor<proto::RankMessage,
                                                    proto::CoordinatorMessage> {
 public:
  Stream(const std::shared_ptr<grpc::Channel>& channel,
         const coordinator::Credentials& credentials,
         const CoordinatorLink::Listener& listener)
      : stub_(channel), listener_(listener) {
    coordinator::Authorize(context_, credentials);
    context_.set_wait_for_ready(true);
    stub_.async()->Attend(&context_, this);
    // Writes start outside reactions, so the call must outlast the reads.
    AddHold();
    StartRead(&incoming_);
    StartCall();
  }

  ~Stream() override {
    context_.TryCancel();
    const absl::MutexLock lock(mutex_, absl::Condition(&done_));
  }

  void Send(proto::RankMessage message) {
    const absl::MutexLock lock(mutex_);
    if (!open_) return;
    beaten_ |= message.has_heartbeat();
    message.set_incarnation(incarnation_);
    queue_.push_back(std::move(message));
    if (queue_.size() == 1) StartWrite(&queue_.front());
  }

  void Heartbeat() {
    // Counted, not timed, so that a suspended rank blames nobody on waking.
    bool silent = false;
    bool due = false;
    {
      const absl::MutexLock lock(mutex_);
      silent = silent_ = ++unanswered_ > patience_;
      due = !beaten_;
    }
    if (silent) {
      context_.TryCancel();
    } else if (due) {
      proto::RankMessage message;
      message.mutable_heartbeat();
      Send(std::move(message));
    }
    const absl::MutexLock lock(mutex_);
    beaten_ = false;
  }

  void Leave(const proto::Leave& leave) {
    proto::RankMessage message;
    *message.mutable_leave() = leave;
    Send(std::move(message));
    {
      const absl::MutexLock lock(mutex_);
      mutex_.AwaitWithTimeout(
          absl::Condition(&done_),
          incarnation_ != 0 ? kLeaveTimeout : kUnwelcomedLeaveTimeout);
    }
    // Or it might reach a coordinator after this rank's next stream has.
    context_.TryCancel();
  }

  void OnReadDone(bool ok) override {
    {
      const absl::MutexLock lock(mutex_);
      open_ = ok;
      unanswered_ = 0;
      if (ok && incoming_.has_welcome()) {
        const proto::Welcome& welcome = incoming_.welcome();
        incarnation_ = incoming_.incarnation();
        patience_ =
            HeartbeatTimeout(welcome) +
            (welcome.restart_timeout_s() > 0 ? kRestartMarginSeconds : 0);
      }
    }
    if (!ok) {
      RemoveHold();
      return;
    }
    if (!incoming_.has_heartbeat()) listener_(std::move(incoming_));
    StartRead(&incoming_);
  }

  void OnWriteDone(bool ok) override {
    const absl::MutexLock lock(mutex_);
    // The front of a broken stream's queue stays, and keeps further writes out.
    if (!ok) return;
    queue_.pop_front();
    if (!queue_.empty()) StartWrite(&queue_.front());
  }

  void OnDone(const grpc::Status& status) override {
    const absl::MutexLock lock(mutex_);
    listener_(Explain(status));
    done_ = true;
  }

 private:
  absl::Status Explain(const grpc::Status& status) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (silent_) {
      return absl::UnavailableError(
          absl::StrCat("it answered no heartbeat for ", patience_, " s"));
    }
    switch (status.error_code()) {
      case grpc::OK:
      case grpc::CANCELLED:
      case grpc::UNAVAILABLE:
        return absl::UnavailableError("its connection closed");
      default:
        return {static_cast<absl::StatusCode>(status.error_code()),
                status.error_message()};
    }
  }

  proto::Coordinator::Stub stub_;
  grpc::ClientContext context_;
  const CoordinatorLink::Listener& listener_;
  proto::CoordinatorMessage incoming_;

  absl::Mutex mutex_;
  // The front is being sent.
  std::deque<proto::RankMessage> queue_ ABSL_GUARDED_BY(mutex_);
  uint64_t incarnation_ ABSL_GUARDED_BY(mutex_) = 0;
  int unanswered_ ABSL_GUARDED_BY(mutex_) = 0;
  int patience_ ABSL_GUARDED_BY(mutex_) = coordinator::kSilenceSeconds
                                          + kRestartMarginSeconds;
  bool beaten_ ABSL_GUARDED_BY(mutex_) = false;
  bool silent_ ABSL_GUARDED_BY(mutex_) = false;
  bool open_ ABSL_GUARDED_BY(mutex_) = true;
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
};

class GrpcLink final : public CoordinatorLink {
 public:
  GrpcLink(const std::shared_ptr<grpc::Channel>& channel,
           coordinator::Address address, coordinator::Credentials credentials,
           Listener listener)
      : address_(std::move(address)),
        credentials_(std::move(credentials)),
        listener_(std::move(listener)),
        stream_(std::make_shared<Stream>(channel, credentials_, listener_)) {}

  void Send(proto::RankMessage message) override {
    stream()->Send(std::move(message));
  }
  void Heartbeat() override { stream()->Heartbeat(); }
  void Leave(const proto::Leave& leave) override { stream()->Leave(leave); }

  void Reopen(const proto::RankMessage& first) override {
    auto next = std::make_shared<Stream>(
        coordinator::OpenChannel(address_, credentials_), credentials_,
        listener_);
    next->Send(first);
    const absl::MutexLock lock(mutex_);
    stream_.swap(next);
  }

 private:
  std::shared_ptr<Stream> stream() {
    const absl::MutexLock lock(mutex_);
    return stream_;
  }

  const coordinator::Address address_;
  const coordinator::Credentials credentials_;
  const Listener listener_;
  absl::Mutex mutex_;
  std::shared_ptr<Stream> stream_ ABSL_GUARDED_BY(mutex_);
};

class EmbeddedLink final : public CoordinatorLink {
 public:
  explicit EmbeddedLink(Listener listener) : listener_(std::move(listener)) {}

  void Send(proto::RankMessage message) override {
    if (message.has_heartbeat()) return;
    message.set_incarnation(kIncarnation);
    coordinator_.Receive(/*stream=*/0, message);
    coordinator_.TakeNotes();
    for (coordinator::Delivery& delivery : coordinator_.TakeDeliveries()) {
      if (auto* status = std::get_if<absl::Status>(&delivery.content)) {
        listener_(std::move(*status));
      } else {
        listener_(*std::get<coordinator::SharedMessage>(delivery.content));
      }
    }
  }

 private:
  static constexpr uint64_t kIncarnation = 1;

  Listener listener_;
  coordinator::Coordinator coordinator_{{.size = 1}, kIncarnation, absl::Now};
};

}  // namespace

absl::StatusOr<std::unique_ptr<CoordinatorLink>> CoordinatorLink::Connect(
    const coordinator::Address& address,
    const coordinator::Credentials& credentials, absl::Duration timeout,
    Listener listener) {
  const std::shared_ptr<grpc::Channel> channel =
      coordinator::OpenChannel(address, credentials);
  if (!channel->WaitForConnected(absl::ToChronoTime(absl::Now() + timeout))) {
    return absl::UnavailableError(absl::StrCat(
        "no coordinator answered at ", address.ToString(), " within ",
        absl::FormatDuration(timeout),
        credentials.uses_tls() ? ", or its TLS handshake failed" : ""));
  }
  return std::make_unique<GrpcLink>(channel, address, credentials,
                                    std::move(listener));
}

int HeartbeatTimeout(const proto::Welcome& welcome) {
  return welcome.heartbeat_timeout_s() > 0 ? welcome.heartbeat_timeout_s()
                                           : coordinator::kSilenceSeconds;
}

std::unique_ptr<CoordinatorLink> CoordinatorLink::Embed(Listener listener) {
  return std::make_unique<EmbeddedLink>(std::move(listener));
}

}  // namespace halay
