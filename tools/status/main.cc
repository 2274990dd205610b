// halay-status, which users know as `halay status`.

#include <sys/types.h>

#include <cstdlib>
#include <exception>
#include <iostream>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"
#include "coordinator/printable.h"
#include "runtime/launch_contract.h"
#include "tools/status/local_jobs.h"
#include "tools/status/view.h"
#include "tools/status/watch.h"

namespace halay::status {
namespace {

using coordinator::Credentials;

absl::StatusOr<Target> TargetOf(const LocalJob& job) {
  absl::StatusOr<Credentials> credentials = CredentialsOf(job);
  if (!credentials.ok()) return credentials.status();
  return Target{.address = job.address,
                .credentials = *std::move(credentials),
                .local = job};
}

absl::StatusOr<Target> ByAddress(std::string_view text) {
  const auto address = coordinator::Address::Parse(text);
  if (!address.ok()) return address.status();
  const absl::StatusOr<Credentials> own = Credentials::FromEnvironment();
  if (!own.ok()) return own.status();
  Target target = {.address = *address, .credentials = *own};
  for (const LocalJob& job : FindLocalJobs()) {
    if (job.address.ToString() != address->ToString()) continue;
    if (own->token.empty() && !own->uses_tls()) return TargetOf(job);
    target.local = job;
  }
  return target;
}

// Among all of this user's jobs if `pid` is 0.
absl::StatusOr<Target> ByProcess(pid_t pid) {
  const std::vector<LocalJob> jobs =
      pid == 0 ? FindLocalJobs() : JobsOf(pid, FindLocalJobs());
  if (jobs.size() == 1) return TargetOf(jobs.front());
  if (!jobs.empty()) {
    std::cerr << ListJobs(jobs);
    return absl::InvalidArgumentError(
        absl::StrCat("found ", jobs.size(), " jobs; pick one by its PID"));
  }
  return absl::NotFoundError(
      pid == 0 ? "found no job of yours on this machine; for one elsewhere, "
                 "give --coordinator HOST:PORT"
               : absl::StrCat("process ", pid, " belongs to no job of yours"));
}

int Finish(const absl::Status& status) {
  if (status.ok()) return 0;
  std::cerr << "halay status: " << coordinator::Printable(status.message())
            << '\n';
  return absl::IsInvalidArgument(status) ? kExitBadInput : kExitFailure;
}

int Main(int argc, char** argv) {
  bool watch = false;
  bool json = false;
  std::string address;
  pid_t pid = 0;
  CLI::App app("Shows each rank of a live job, and what it waits for.",
               "halay status");
  app.add_flag("--watch", watch, "Every second, until the job ends");
  app.add_flag("--json", json, "One JSON object a line");
  CLI::Option* const by_pid =
      app.add_option("PID", pid, "The launcher or a rank of the job")
          ->check(
              CLI::Range(1, std::numeric_limits<pid_t>::max()).description(""));
  CLI::Option* const by_address =
      app.add_option("--coordinator", address,
                     absl::StrCat("The job's coordinator; by default ",
                                  kCoordinatorVariable,
                                  ", or else your one job on this machine"))
          ->type_name("HOST:PORT")
          ->excludes(by_pid);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return Finish(absl::InvalidArgumentError(error.what()));
  }
  const char* const inherited = std::getenv(kCoordinatorVariable);
  if (!*by_address && pid == 0 && inherited != nullptr) address = inherited;

  const absl::StatusOr<Target> target =
      *by_address || !address.empty() ? ByAddress(address) : ByProcess(pid);
  if (!target.ok()) return Finish(target.status());
  return Finish(watch ? Watch(*target, json) : ShowOnce(*target, json));
}

}  // namespace
}  // namespace halay::status

int main(int argc, char** argv) {
  try {
    return halay::status::Main(argc, argv);
  } catch (const std::exception& error) {
    return halay::status::Finish(absl::InternalError(error.what()));
  }
}
