#include "tools/launcher/process_tree.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace halay::launcher {
namespace {

// Freeing a large address space takes seconds.
constexpr absl::Duration kKillTimeout = absl::Seconds(30);

struct Child {
  pid_t pid = 0;
  pid_t group = 0;
};

// Few kernels have /proc/PID/task/TID/children, so this reads every process.
std::map<pid_t, std::vector<Child>> ChildrenByParent() {
  std::map<pid_t, std::vector<Child>> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end;
       !error && entry != end; entry.increment(error)) {
    Child child;
    if (!absl::SimpleAtoi(entry->path().filename().string(), &child.pid))
      continue;
    // "PID (NAME) STATE PARENT GROUP ...", where NAME may hold any character.
    std::string text;
    std::ifstream file(entry->path() / "stat");
    std::getline(file, text, '\0');
    std::istringstream fields(text.substr(text.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (fields >> state >> parent >> child.group)
      children[parent].push_back(child);
  }
  return children;
}

}  // namespace

std::set<pid_t> DescendantGroups(const std::set<pid_t>& spared) {
  auto children = ChildrenByParent();
  std::set<pid_t> groups;
  std::vector<pid_t> parents = {getpid()};
  while (!parents.empty()) {
    const auto family = children.extract(parents.back());
    parents.pop_back();
    if (family.empty()) continue;
    for (const Child& child : family.mapped()) {
      if (child.group == getpgrp() || spared.contains(child.group)) continue;
      parents.push_back(child.pid);
      // kill() gives 0 and -1 far wider meanings.
      if (child.group > 1) groups.insert(child.group);
    }
  }
  return groups;
}

// By group, because that also reaches a child forked since the scan.
void SignalDescendants(int signal, const std::set<pid_t>& spared) {
  for (const pid_t group : DescendantGroups(spared)) kill(-group, signal);
}

void KillDescendants() {
  const absl::Time deadline = absl::Now() + kKillTimeout;
  while (absl::Now() < deadline) {
    pid_t reaped = 0;
    do {
      reaped = waitpid(-1, nullptr, WNOHANG);
    } while (reaped > 0);
    if (reaped < 0) return;  // No children at all.
    bool killed = false;
    for (const pid_t group : DescendantGroups())
      killed |= kill(-group, SIGKILL) == 0;
    if (!killed) return;
    absl::SleepFor(absl::Milliseconds(5));
  }
}

}  // namespace halay::launcher
