// halay-coordinator: serves one job, until it is stopped.

#include <poll.h>
#include <sys/signalfd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <exception>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"
#include "coordinator/launcher_link.h"
#include "coordinator/metrics_server.h"
#include "coordinator/noticeboard.h"
#include "coordinator/options.h"
#include "coordinator/server.h"
#include "runtime/launch_contract.h"

namespace halay::coordinator {
namespace {

struct Places {
  std::string listen = "127.0.0.1:0";
  std::string metrics = "127.0.0.1:0";
  std::string failure_report;
};

// Until the descriptor `stop` is readable.
void Attend(Server& server, LauncherLink& launcher, Noticeboard& board,
            int stop) {
  constexpr int kTickMilliseconds = 100;
  std::array<pollfd, 2> watched = {{{.fd = stop, .events = POLLIN}}};
  while (watched[0].revents == 0) {
    watched[1] = {.fd = launcher.descriptor(), .events = POLLIN};
    poll(watched.data(), watched.size(), kTickMilliseconds);
    while (const std::optional<std::string> notice = launcher.Receive()) {
      server.ReceiveNotice(*notice);
    }
    server.Tick();
    board.Publish();
  }
}

absl::Status Serve(Options options, const Places& places) {
  const absl::StatusOr<Address> address = Address::Parse(places.listen);
  if (!address.ok()) return address.status();
  const absl::StatusOr<Address> metrics_address =
      Address::Parse(places.metrics);
  if (!metrics_address.ok()) return metrics_address.status();
  const absl::StatusOr<Credentials> credentials =
      Credentials::FromEnvironment();
  if (!credentials.ok()) return credentials.status();

  // Blocked before any thread starts, so that only the descriptor gets them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const int stop = signalfd(-1, &signals, SFD_CLOEXEC);
  if (stop < 0) return absl::ErrnoToStatus(errno, "cannot watch for signals");

  LauncherLink launcher = LauncherLink::FromEnvironment();
  options.has_launcher = launcher.descriptor() >= 0;
  Noticeboard board(launcher, places.failure_report);
  {
    const absl::StatusOr<std::unique_ptr<Server>> server =
        Server::Start(options, *address, *credentials,
                      [&board](Note note) { board.Post(std::move(note)); });
    if (!server.ok()) return server.status();
    const absl::StatusOr<std::unique_ptr<MetricsServer>> metrics =
        MetricsServer::Start(*metrics_address, *credentials,
                             [&server] { return (*server)->Inspect(); });
    if (!metrics.ok()) return metrics.status();
    (*server)->SetMetricsAddress((*metrics)->address().ToString());

    launcher.Send(kServingNotice);
    std::cout << "listening on " << (*server)->address().ToString() << '\n'
              << std::flush;
    Attend(**server, launcher, board, stop);
  }
  board.Publish();
  return absl::OkStatus();
}

int Complain(std::string_view problem, int exit_code) {
  std::cerr << "halay-coordinator: " << problem << '\n';
  return exit_code;
}

int Main(int argc, char** argv) {
  Options options;
  Places places;
  std::string threshold = absl::StrCat(options.fusion_threshold);
  CLI::App app("Matches and plans the collectives of one job.",
               "halay-coordinator");
  app.set_version_flag("--version", HALAY_VERSION);
  app.add_option("--size", options.size, "Number of ranks")
      ->required()
      ->check(CLI::Range(1, kMaxRanks));
  app.add_option("--min_size,--min-size", options.min_size,
                 "Makes the job elastic; fewer ranks than this do not train")
      ->check(CLI::Range(1, kMaxRanks));
  app.add_option("--listen", places.listen,
                 "Port 0 picks one; any host but loopback needs a token")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--metrics", places.metrics, "Likewise, for Prometheus")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--failure_report,--failure-report", places.failure_report,
                 "On a failure, gets each rank's last operations")
      ->type_name("FILE");
  const auto add_seconds = [&](const char* names, int& seconds, int least,
                               const char* help) {
    constexpr int kYear = 365 * 24 * 3600;
    app.add_option(names, seconds, help)
        ->type_name("SECONDS")
        ->check(CLI::Range(least, kYear))
        ->capture_default_str();
  };
  add_seconds("--heartbeat_timeout,--heartbeat-timeout",
              options.heartbeat_timeout_s, kShortestSilenceSeconds,
              "Silence after which a rank or a link is given up");
  add_seconds("--stall_warning,--stall-warning", options.stall_warning_s, 0,
              "Wait after which a slow rank is named; 0 is never");
  add_seconds("--stall_timeout,--stall-timeout", options.stall_timeout_s, 0,
              "Wait after which it is given up; 0 is never");
  add_seconds("--restart_timeout,--restart-timeout", options.restart_timeout_s,
              0, "How long ranks wait for this coordinator to be restarted");
  app.add_option("--fusion_threshold,--fusion-threshold", threshold,
                 "Largest fused bucket; 0 turns fusion off")
      ->type_name("BYTES")
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return Complain(error.what(), kExitBadInput);
  }
  if (!absl::SimpleAtoi(threshold, &options.fusion_threshold)) {
    return Complain(
        absl::StrCat("--fusion_threshold is \"", threshold,
                     "\", but must be a whole number of bytes, 0 or more"),
        kExitBadInput);
  }

  const absl::Status status = Serve(options, places);
  if (status.ok()) return 0;
  return Complain(status.message(), absl::IsInvalidArgument(status)
                                        ? kExitBadInput
                                        : kExitFailure);
}

}  // namespace
}  // namespace halay::coordinator

int main(int argc, char** argv) {
  try {
    return halay::coordinator::Main(argc, argv);
  } catch (const std::exception& error) {
    return halay::coordinator::Complain(error.what(), halay::kExitFailure);
  }
}
