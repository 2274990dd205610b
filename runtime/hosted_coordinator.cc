#include "runtime/hosted_coordinator.h"

#include <pthread.h>

#include <cstdio>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "coordinator/outbox.h"
#include "coordinator/server.h"
#include "runtime/blocked_signals.h"

namespace halay {
namespace {

using coordinator::Note;
using coordinator::Server;

constexpr absl::Duration kTickInterval = absl::Milliseconds(100);

class TickingServer final : public HostedCoordinator {
 public:
  explicit TickingServer(std::string preface) : preface_(std::move(preface)) {}

  ~TickingServer() override {
    stop_.Notify();
    if (ticker_.joinable()) ticker_.join();
  }

  absl::Status Serve(int size, const coordinator::Address& address,
                     const coordinator::Credentials& credentials) {
    absl::StatusOr<std::unique_ptr<Server>> server =
        Server::Start({.size = size}, address, credentials,
                      [this](Note note) { Keep(std::move(note)); });
    if (!server.ok()) return server.status();
    server_ = *std::move(server);
    const BlockedSignals blocked;
    ticker_ = std::thread(&TickingServer::Tick, this);
    return absl::OkStatus();
  }

  int port() const override { return server_->address().port; }

 private:
  // For later, since a full pipe must not hold up the server.
  void Keep(Note note) {
    if (note.reader != Note::Reader::kUser) return;
    const absl::MutexLock lock(mutex_);
    warnings_.push_back(std::move(note.text));
  }

  std::vector<std::string> TakeWarnings() {
    const absl::MutexLock lock(mutex_);
    return std::exchange(warnings_, {});
  }

  void Tick() {
    pthread_setname_np(pthread_self(), "halay");  // For the thread census.
    while (!stop_.WaitForNotificationWithTimeout(kTickInterval)) {
      server_->Tick();
      for (const std::string& warning : TakeWarnings()) {
        absl::FPrintF(stderr, "halay: %s%s\n", preface_, warning);
      }
    }
  }

  const std::string preface_;
  absl::Mutex mutex_;
  std::vector<std::string> warnings_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<Server> server_;
  absl::Notification stop_;
  std::thread ticker_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HostedCoordinator>> HostedCoordinator::Start(
    int size, const coordinator::Address& address,
    const coordinator::Credentials& credentials, std::string preface) {
  auto server = std::make_unique<TickingServer>(std::move(preface));
  absl::Status status = server->Serve(size, address, credentials);
  if (!status.ok()) return status;
  return server;
}

}  // namespace halay
