#include "tools/launcher/hosts/host_facts.h"

#include "absl/strings/numbers.h"

namespace halay::launcher {
namespace {

constexpr const char* kCore = "core";
constexpr const char* kInterface = "interface";
constexpr const char* kRdmaPort = "rdma";
// In every version it comes last, and its first word is the version.
constexpr const char* kGreeting = "hello";

}  // namespace

std::vector<Message> HostFacts::Describe() const {
  std::vector<Message> messages;
  messages.reserve(cores.size() + interfaces.size() + rdma_ports.size() + 1);
  for (const Core& core : cores) {
    messages.push_back({kCore});
    for (const int cpu : core) messages.back().Add(cpu);
  }
  for (const network::Interface& one : interfaces) {
    messages.push_back(
        {kInterface, one.name, one.address, one.subnet, one.megabits});
  }
  for (const std::string& port : rdma_ports)
    messages.push_back({kRdmaPort, port});
  messages.push_back(
      {kGreeting, version, beacon, beacon_port, free_port, quota.value_or(0)});
  return messages;
}

bool HostFacts::Take(const Message& message) {
  if (message.Is(kCore)) {
    Core& core = cores.emplace_back();
    for (size_t i = 1; i < message.words().size(); ++i)
      core.push_back(message.Number(i));
  } else if (message.Is(kInterface)) {
    interfaces.push_back(
        {message.Text(1), message.Text(2), message.Text(3), message.Number(4)});
  } else if (message.Is(kRdmaPort)) {
    rdma_ports.push_back(message.Text(1));
  }
  if (!message.Is(kGreeting)) return false;
  version = message.Text(1);
  beacon = message.Text(2);
  beacon_port = message.Number(3);
  free_port = message.Number(4);
  if (double limit = 0;
      absl::SimpleAtod(message.Text(5), &limit) && limit > 0) {
    quota = limit;
  }
  return true;
}

}  // namespace halay::launcher
