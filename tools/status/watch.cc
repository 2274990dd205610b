#include "tools/status/watch.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "coordinator/access.h"
#include "coordinator/options.h"
#include "coordinator/printable.h"
#include "grpcpp/client_context.h"
#include "proto/coordinator.grpc.pb.h"
#include "tools/status/view.h"

namespace halay::status {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kInterval(1);
constexpr std::chrono::seconds kCallTimeout(10);
// For a job elsewhere, only this tells a restart from the end.
constexpr std::chrono::seconds kLongestRestart(coordinator::kSilenceSeconds);

// kUnavailable where another try may succeed.
absl::StatusOr<proto::JobStatus> Ask(const Target& target) {
  // A new channel has no backoff to sit out after a restart.
  const auto stub = proto::Coordinator::NewStub(
      coordinator::OpenChannel(target.address, target.credentials));
  grpc::ClientContext call;
  coordinator::Authorize(call, target.credentials);
  call.set_deadline(std::chrono::system_clock::now() + kCallTimeout);
  proto::JobStatus job;
  const grpc::Status status = stub->Inspect(&call, {}, &job);
  if (status.ok()) return job;
  const grpc::StatusCode code = status.error_code();
  const bool silent = code == grpc::UNAVAILABLE || code == grpc::CANCELLED ||
                      code == grpc::DEADLINE_EXCEEDED;
  const std::string message = absl::StrCat(
      "the coordinator at ", target.address.ToString(),
      silent ? " does not answer: " : " refused: ", status.error_message());
  return silent ? absl::UnavailableError(message)
                : absl::PermissionDeniedError(message);
}

absl::Status Print(const proto::JobStatus& job, const Target& target, bool json,
                   std::string_view before = "") {
  const std::string address = target.address.ToString();
  std::cout << before << (json ? AsJson(job, address) : AsTable(job, address))
            << std::flush;
  return std::cout ? absl::OkStatus()
                   : absl::DataLossError("cannot write to standard output");
}

bool IsOver(const proto::JobStatus& job) {
  if (!job.elastic() && !job.verdict().empty()) return true;
  return !job.ranks().empty() &&
         std::ranges::all_of(job.ranks(), [](const proto::RankStatus& rank) {
           return rank.state() == proto::RankStatus::LEFT;
         });
}

std::string_view TableSeparator() {
  const char* const terminal = std::getenv("TERM");
  const bool redraws = isatty(STDOUT_FILENO) == 1 && terminal != nullptr &&
                       std::string_view(terminal) != "dumb";
  return redraws ? "\x1b[H\x1b[J" : "\n";
}

}  // namespace

absl::Status ShowOnce(const Target& target, bool json) {
  const absl::StatusOr<proto::JobStatus> job = Ask(target);
  return job.ok() ? Print(*job, target, json) : job.status();
}

absl::Status Watch(const Target& target, bool json) {
  const std::string_view separator = json ? "" : TableSeparator();
  std::optional<Clock::time_point> heard;
  bool over = false;
  bool complained = false;
  // Looking first keeps the token from whoever takes the port after the job.
  while (!target.local || IsRunning(*target.local)) {
    const absl::StatusOr<proto::JobStatus> job = Ask(target);
    if (job.ok()) {
      absl::Status printed = Print(*job, target, json, separator);
      if (!printed.ok()) return printed;
      heard = Clock::now();
      over = IsOver(*job);
      complained = false;
    } else if (!absl::IsUnavailable(job.status()) ||
               (!target.local && !heard)) {
      return job.status();
    } else if (!target.local &&
               (over || Clock::now() - *heard > kLongestRestart)) {
      break;
    } else if (!complained) {
      std::cerr << "halay status: "
                << coordinator::Printable(job.status().message()) << '\n';
      complained = true;
    }
    std::this_thread::sleep_for(kInterval);
  }
  std::cerr << "halay status: the job has ended\n";
  return absl::OkStatus();
}

}  // namespace halay::status
