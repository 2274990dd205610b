#include "runtime/thread_census.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <ios>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace halay {
namespace {

namespace fs = std::filesystem;

// The threads that libraries start for themselves, by how their names begin.
constexpr auto kLibraryThreads = std::to_array<std::string_view>(
    {"cuda", "event_engine", "grpc", "jemalloc", "lifeguard", "NCCL"});

struct SystemCall {
  int64_t number = -1;  // Negative for a thread that is in none.
  std::array<uint64_t, 4> arguments = {};
};

SystemCall CallOf(const fs::path& thread) {
  SystemCall call;
  std::ifstream file(thread / "syscall");
  file >> call.number >> std::hex;
  for (uint64_t& argument : call.arguments) file >> argument;
  return file ? call : SystemCall();
}

// On a lock, a condition or a join, with no time limit. Another process could
// wake a shared futex, but a join's holds the id of a thread of this one.
bool IsParked(const SystemCall& call, const fs::path& thread) {
  const auto& [address, operation, value, timeout] = call.arguments;
  const uint64_t command = operation & (FUTEX_PRIVATE_FLAG - 1);
  std::error_code absent;
  return call.number == SYS_futex && timeout == 0 &&
         (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) &&
         ((operation & FUTEX_PRIVATE_FLAG) != 0 ||
          fs::exists(thread.parent_path() / std::to_string(value), absent));
}

bool IsListening(const SystemCall& call) {
  return call.number == SYS_futex || call.number == SYS_poll ||
         call.number == SYS_ppoll || call.number == SYS_epoll_wait ||
         call.number == SYS_epoll_pwait;
}

// A line of its status, or 0.
uint64_t HexField(const fs::path& thread, std::string_view name) {
  std::ifstream file(thread / "status");
  for (std::string line; std::getline(file, line);) {
    std::string_view digits = line;
    if (uint64_t value = 0; absl::ConsumePrefix(&digits, name) &&
                            absl::SimpleHexAtoi(digits, &value)) {
      return value;
    }
  }
  return 0;
}

// Libraries keep signals from their threads. A program that waits for signals
// itself blocks only those that it wants.
bool BlocksAllSignals(const fs::path& thread) {
  const uint64_t mask = HexField(thread, "SigBlk:");
  return ((mask >> (SIGURG - 1)) & (mask >> (SIGRTMAX - 1)) & 1) != 0;
}

std::string NameOf(const fs::path& thread) {
  std::string name;
  std::getline(std::ifstream(thread / "comm"), name);
  return name;
}

bool IsLibrarys(const std::string& name) {
  return name == "halay" ||
         std::ranges::any_of(kLibraryThreads, [&](std::string_view start) {
           return name.starts_with(start);
         });
}

// Nothing unless all are inert. The sum changes if a parked thread has run.
std::optional<uint64_t> SumOfSleeps(std::span<const pid_t> waiters) {
  const std::string program = NameOf("/proc/self");
  uint64_t sleeps = 0;
  std::error_code error;
  for (fs::directory_iterator entry("/proc/self/task", error), end;
       !error && entry != end; entry.increment(error)) {
    const fs::path& thread = entry->path();
    pid_t id = 0;
    if (!absl::SimpleAtoi(thread.filename().string(), &id)) return std::nullopt;
    if (id == ThreadId() || std::ranges::count(waiters, id) > 0) continue;
    if (const std::string name = NameOf(thread);
        name != program && IsLibrarys(name)) {
      continue;
    }
    const SystemCall call = CallOf(thread);
    if (IsParked(call, thread)) {
      sleeps += HexField(thread, "voluntary_ctxt_switches:");
    } else if (!IsListening(call) || !BlocksAllSignals(thread)) {
      return std::nullopt;
    }
  }
  if (error) return std::nullopt;
  return sleeps;
}

}  // namespace

pid_t ThreadId() {
  thread_local const auto id = static_cast<pid_t>(syscall(SYS_gettid));
  return id;
}

bool OtherThreadsAreInert(std::span<const pid_t> waiters) {
  // Twice, since threads that wake each other may each be caught asleep.
  const std::optional<uint64_t> first = SumOfSleeps(waiters);
  return first && first == SumOfSleeps(waiters);
}

}  // namespace halay
