#include "coordinator/server.h"

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "coordinator/access.h"
#include "coordinator/address.h"
#include "coordinator/coordinator.h"
#include "coordinator/options.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "proto/coordinator.grpc.pb.h"
#include "proto/coordinator.pb.h"
#include "runtime/blocked_signals.h"
#include "runtime/launch_contract.h"

namespace halay::coordinator {
namespace {

// Live ranks hang up at once. Cutting them off makes gRPC log on their side.
constexpr std::chrono::seconds kShutdownGrace(1);

using Reactor =
    grpc::ServerBidiReactor<proto::RankMessage, proto::CoordinatorMessage>;

uint64_t NewIncarnation() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(1)(device);
}

// Ends a call without reading from it.
class Refusal final : public Reactor {
 public:
  explicit Refusal(grpc::Status status) { Finish(std::move(status)); }
  void OnDone() override { delete this; }
};

// One lock covers the state machine and all streams. gRPC never runs a
// reaction inside the call that starts an operation, so they may be started
// under it.
class Service final : public proto::Coordinator::CallbackService {
 public:
  Service(const Options& options, Credentials credentials,
          Server::Listener listener)
      : credentials_(std::move(credentials)),
        listener_(std::move(listener)),
        machine_(options, NewIncarnation(), absl::Now) {}

  Reactor* Attend(grpc::CallbackServerContext* context) override {
    if (grpc::Status status = CheckCaller(*context, credentials_);
        !status.ok()) {
      return new Refusal(std::move(status));
    }
    const absl::MutexLock lock(mutex_);
    const StreamId id = ++last_stream_;
    return (streams_[id] = std::make_unique<Stream>(*this, id)).get();
  }

  grpc::ServerUnaryReactor* Inspect(grpc::CallbackServerContext* context,
                                    const proto::Inspection* /*request*/,
                                    proto::JobStatus* answer) override {
    const grpc::Status status = CheckCaller(*context, credentials_);
    if (status.ok()) *answer = Status();
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(status);
    return reactor;
  }

  proto::JobStatus Status() {
    const absl::MutexLock lock(mutex_);
    proto::JobStatus status = machine_.Inspect();
    status.set_metrics_address(metrics_address_);
    return status;
  }

  void SetMetricsAddress(std::string address) {
    const absl::MutexLock lock(mutex_);
    metrics_address_ = std::move(address);
  }

  void Tick() {
    const absl::MutexLock lock(mutex_);
    machine_.Tick();
    Deliver();
  }

  void ReceiveNotice(std::string_view notice) {
    const absl::MutexLock lock(mutex_);
    machine_.ReceiveNotice(notice);
    Deliver();
  }

  // All at once, or the last ranks would be told that the first were lost.
  void EndStreams() {
    const absl::MutexLock lock(mutex_);
    machine_.Conclude();
    Deliver();
    listener_ = nullptr;
    for (const auto& [id, stream] : streams_) {
      stream->Queue({.stream = id, .content = absl::UnavailableError("")});
    }
  }

 private:
  class Stream final : public Reactor {
   public:
    Stream(Service& service, StreamId id) : service_(service), id_(id) {
      StartRead(&incoming_);
    }

    void Queue(Delivery delivery) {
      if (ending_) return;
      ending_ = std::holds_alternative<absl::Status>(delivery.content);
      queue_.push_back(std::move(delivery));
      if (queue_.size() == 1) StartNext();
    }

    void OnReadDone(bool ok) override {
      const absl::MutexLock lock(service_.mutex_);
      if (ok) {
        if (!ending_) service_.machine_.Receive(id_, incoming_);
      } else {
        service_.machine_.Disconnect(id_);
        Queue({.stream = id_, .content = absl::CancelledError()});
      }
      service_.Deliver();
      if (!ending_) StartRead(&incoming_);
    }

    // A write fails only on a broken stream, which the read reports.
    void OnWriteDone(bool /*ok*/) override {
      const absl::MutexLock lock(service_.mutex_);
      queue_.pop_front();
      if (!queue_.empty()) StartNext();
    }

    void OnDone() override {
      Service& service = service_;
      const absl::MutexLock lock(service.mutex_);
      service.streams_.erase(StreamId{id_});  // Destroys this.
    }

   private:
    void StartNext() {
      const auto& content = queue_.front().content;
      if (const auto* status = std::get_if<absl::Status>(&content)) {
        Finish({static_cast<grpc::StatusCode>(status->code()),
                std::string(status->message())});
      } else {
        StartWrite(std::get_if<SharedMessage>(&content)->get());
      }
    }

    Service& service_;
    StreamId id_;
    proto::RankMessage incoming_;
    // Both under the service's lock. The queue's front is being sent.
    std::deque<Delivery> queue_;
    bool ending_ = false;
  };

  void Deliver() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (Note& note : machine_.TakeNotes()) {
      if (listener_) listener_(std::move(note));
    }
    for (Delivery& delivery : machine_.TakeDeliveries()) {
      if (const auto it = streams_.find(delivery.stream);
          it != streams_.end()) {
        it->second->Queue(std::move(delivery));
      }
    }
  }

  const Credentials credentials_;
  absl::Mutex mutex_;
  Server::Listener listener_ ABSL_GUARDED_BY(mutex_);
  std::string metrics_address_ ABSL_GUARDED_BY(mutex_);
  Coordinator machine_ ABSL_GUARDED_BY(mutex_);
  StreamId last_stream_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<StreamId, std::unique_ptr<Stream>> streams_
      ABSL_GUARDED_BY(mutex_);
};

class GrpcServer final : public Server {
 public:
  GrpcServer(const Options& options, Address address,
             const Credentials& credentials, Listener listener)
      : service_(options, credentials, std::move(listener)),
        address_(std::move(address)) {
    const BlockedSignals blocked;
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    // Two jobs must never share a port and each get some of the other's ranks.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.AddListeningPort(address_.ToString(),
                             ServerCredentialsFor(credentials), &address_.port);
    builder.RegisterService(&service_);
    server_ = builder.BuildAndStart();
  }

  ~GrpcServer() override {
    if (!server_) return;
    service_.EndStreams();
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  bool listening() const { return server_ != nullptr; }
  Address address() const override { return address_; }
  void Tick() override { service_.Tick(); }
  void ReceiveNotice(std::string_view notice) override {
    service_.ReceiveNotice(notice);
  }
  proto::JobStatus Inspect() override { return service_.Status(); }
  void SetMetricsAddress(std::string address) override {
    service_.SetMetricsAddress(std::move(address));
  }

 private:
  Service service_;
  Address address_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    const Options& options, const Address& address,
    const Credentials& credentials, Listener listener) {
  if (!address.IsLoopback() && credentials.token.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "refusing to listen on ", address.ToString(), " without a token: set ",
        kTokenVariable, " or ", kTokenFileVariable,
        " for the coordinator and every rank, or use a loopback address"));
  }
  auto server = std::make_unique<GrpcServer>(options, address, credentials,
                                             std::move(listener));
  if (!server->listening()) {
    return absl::UnavailableError(absl::StrCat(
        "cannot listen on ", address.ToString(), "; is the port in use",
        credentials.uses_tls() ? ", or the TLS key not the certificate's?"
                               : "?"));
  }
  return server;
}

}  // namespace halay::coordinator
