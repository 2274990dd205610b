#include "tools/status/local_jobs.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "runtime/launch_contract.h"

namespace halay::status {
namespace {

using coordinator::Address;
using Environment = std::map<std::string, std::string>;

constexpr std::string_view kLauncherName = "halay";
constexpr std::string_view kOwnName = "halay-status";

std::string PathOf(pid_t pid, std::string_view entry) {
  return absl::StrCat("/proc/", pid, "/", entry);
}

struct Process {
  std::string name;
  pid_t parent = 0;
};

// Nothing for one that has ended.
std::optional<Process> Look(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(PathOf(pid, "stat")), line, '\0');
  // The name, in parentheses, may hold parentheses itself.
  const size_t begin = line.find('(') + 1;
  const size_t end = line.rfind(')');
  if (end == std::string::npos) return std::nullopt;
  Process process = {.name = line.substr(begin, end - begin)};
  char state = 0;
  std::istringstream(line.substr(end + 1)) >> state >> process.parent;
  if (state == 'Z') return std::nullopt;
  return process;
}

// Empty for another user's process, even where root could read it.
Environment EnvironmentOf(pid_t pid) {
  const std::string path = PathOf(pid, "environ");
  struct stat owner{};
  if (stat(path.c_str(), &owner) != 0 || owner.st_uid != geteuid()) return {};
  Environment environment;
  std::ifstream file(path);
  for (std::string entry; std::getline(file, entry, '\0');) {
    environment.insert(absl::StrSplit(entry, absl::MaxSplits('=', 1)));
  }
  return environment;
}

std::optional<Address> CoordinatorOf(pid_t pid, Environment& environment) {
  const absl::StatusOr<Address> address =
      Address::Parse(environment[kCoordinatorVariable]);
  if (!address.ok()) return std::nullopt;
  // Another namespace's loopback is not ours: a stranger may have that port.
  std::error_code error;
  if (address->IsLoopback() &&
      std::filesystem::read_symlink(PathOf(pid, "ns/net"), error) !=
          std::filesystem::read_symlink("/proc/self/ns/net", error)) {
    return std::nullopt;
  }
  return *address;
}

void AddAncestors(pid_t parent, LocalJob& job) {
  pid_t below = 0;
  while (const std::optional<Process> process = Look(parent)) {
    if (!job.ancestors.insert(parent).second) return;
    // The nearest launcher, which is two processes: the user knows the upper.
    if (process->name == kLauncherName &&
        (job.launcher == 0 || job.launcher == below)) {
      job.launcher = parent;
    }
    below = std::exchange(parent, process->parent);
  }
}

std::set<pid_t> AllProcesses() {
  std::set<pid_t> pids;
  std::error_code error;
  std::filesystem::directory_iterator entry("/proc", error);
  for (; !error && entry != end(entry); entry.increment(error)) {
    if (pid_t pid = 0;
        absl::SimpleAtoi(entry->path().filename().native(), &pid)) {
      pids.insert(pid);
    }
  }
  return pids;
}

}  // namespace

std::vector<LocalJob> FindLocalJobs() {
  std::map<std::string, LocalJob> by_address;
  for (const pid_t pid : AllProcesses()) {
    Environment environment = EnvironmentOf(pid);
    // A shell may have the address too, and outlive the job.
    if (!environment.contains(kRankVariable)) continue;
    const std::optional<Address> address = CoordinatorOf(pid, environment);
    const std::optional<Process> process = Look(pid);
    if (!address || !process || process->name == kOwnName) continue;
    LocalJob& job = by_address[address->ToString()];
    if (job.members.empty())
      job = {.address = *address, .program = process->name};
    job.members.insert(pid);
    AddAncestors(process->parent, job);
  }
  std::vector<LocalJob> jobs;
  jobs.reserve(by_address.size());
  for (auto& [address, job] : by_address) jobs.push_back(std::move(job));
  return jobs;
}

std::vector<LocalJob> JobsOf(pid_t pid, std::vector<LocalJob> jobs) {
  for (const LocalJob& job : jobs) {
    if (job.launcher == pid || job.members.contains(pid)) return {job};
  }
  std::erase_if(
      jobs, [&](const LocalJob& job) { return !job.ancestors.contains(pid); });
  return jobs;
}

bool IsRunning(const LocalJob& job) {
  // An elastic job can be without ranks for a while.
  if (job.launcher != 0 && Look(job.launcher)) return true;
  return std::ranges::any_of(FindLocalJobs(), [&](const LocalJob& found) {
    return found.address.ToString() == job.address.ToString();
  });
}

absl::StatusOr<coordinator::Credentials> CredentialsOf(const LocalJob& job) {
  for (const pid_t pid : job.members) {
    Environment environment = EnvironmentOf(pid);
    // It may have ended since, and its number gone to another job's process.
    const std::optional<Address> address = CoordinatorOf(pid, environment);
    if (!address || address->ToString() != job.address.ToString()) continue;
    setenv(kTokenVariable, environment[kTokenVariable].c_str(),
           /*overwrite=*/1);
    for (const char* name : {kTokenFileVariable, kTlsCertificateVariable,
                             kTlsKeyVariable, kTlsAuthorityVariable}) {
      std::string path = environment[name];
      if (!path.empty()) {
        path = PathOf(pid, path.starts_with('/') ? "root" : "cwd/") + path;
      }
      setenv(name, path.c_str(), /*overwrite=*/1);
    }
    return coordinator::Credentials::FromEnvironment();
  }
  return absl::NotFoundError("the job has ended");
}

}  // namespace halay::status
