#include "tools/launcher/doctor.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "runtime/launch_contract.h"
#include "tools/launcher/hosts/agent_link.h"
#include "tools/launcher/hosts/agent_protocol.h"
#include "tools/launcher/hosts/examination.h"
#include "tools/launcher/hosts/routes.h"
#include "tools/launcher/run_options.h"
#include "tools/launcher/this_host.h"

namespace halay::launcher {
namespace {

using enum Finding::Level;

constexpr std::string_view kUsage =
    R"(Usage: halay doctor [-H HOST,... | --hostfile FILE] [OPTIONS]

Checks this host, or the listed ones over SSH: Halay's programs, GPUs, shared
memory, and whether and how fast each host reaches each other. It says how to
mend what it finds, and exits with 1 if a job could not run.

Options, as for halay run:
  -H HOST[:SLOTS],...       The hosts. Slots are ignored
  --hostfile FILE           The same, as lines
  -p PORT, -i FILE          For ssh
  --network_interface NAME  Try only this one
  -h, --help                Print this help
)";

// An agent is silent while it examines its host.
constexpr absl::Duration kPatience = absl::Minutes(2);
// A pair is named if it is slower than this share of the upper quartile. One
// bad link among three hosts would set the median.
constexpr double kSlowShare = 0.5;

class Doctor {
 public:
  explicit Doctor(const RunOptions& options) : options_(options) {}

  int Run();

 private:
  using Answers = std::map<std::string, Message>;

  void Connect();
  void Examine();
  std::map<std::string, network::Interface> FindRoutes();
  void MeasurePairs(const std::map<std::string, network::Interface>& routes);

  // Sends each host its message, and returns the answers of those that live.
  Answers Ask(const Answers& requests);
  // Until `done` or a loss for every host.
  Answers Await(
      absl::FunctionRef<bool(const std::string&, const Answers&)> done);
  void Print(const Finding& finding);

  const RunOptions& options_;
  std::vector<std::string> hosts_;  // Those that answer, in the listed order.
  std::map<std::string, AgentLink> links_;
  std::array<int, 3> counts_ = {};  // By level.
};

int Doctor::Run() {
  Connect();
  Examine();
  if (std::ranges::count(hosts_, kThisHost) < std::ssize(hosts_)) {
    std::cout << "between the hosts\n";
    MeasurePairs(FindRoutes());
  }
  for (auto& [host, link] : links_) link.Close();
  Await([](const std::string&, const Answers&) { return false; });
  const int failures = counts_[static_cast<int>(kFailure)];
  std::cout << "failures: " << failures
            << ", warnings: " << counts_[static_cast<int>(kWarning)] << '\n';
  return failures > 0 ? kExitFailure : 0;
}

void Doctor::Connect() {
  for (const HostSlots& entry : options_.hosts) hosts_.push_back(entry.host);
  if (hosts_.empty()) hosts_.emplace_back(kThisHost);
  for (const std::string& host : hosts_)
    links_.try_emplace(host, host, options_.ssh, kPatience, absl::Now());
  // Listed or not, it would run the coordinator.
  links_.try_emplace(kThisHost, kThisHost, options_.ssh, kPatience,
                     absl::Now());
  Await([&](const std::string& host, const Answers&) {
    return links_.at(host).facts() != nullptr;
  });
}

void Doctor::Examine() {
  Answers requests;
  for (const std::string& host : hosts_)
    requests.emplace(host, Message{kExamine});
  const Answers answers = Ask(requests);
  std::optional<std::pair<std::string, std::string>> first_gpus;
  for (const std::string& host : hosts_) {
    std::cout << NameOf(host) << '\n';
    if (!answers.contains(host)) {
      Print({kFailure, "connection", links_.at(host).loss().value_or("")});
      continue;
    }
    for (const Finding& finding : FindingsIn(answers.at(host))) {
      Print(finding);
      if (finding.topic != kGpuTopic) continue;
      if (!first_gpus) first_gpus = {host, finding.text};
      if (finding.text == first_gpus->second) continue;
      Print(
          {kWarning, kGpuTopic,
           absl::StrCat(NameOf(first_gpus->first), " has ", first_gpus->second),
           "a step takes as long as its slowest rank, so use hosts that are "
           "alike"});
    }
  }
  std::erase_if(
      hosts_, [&](const std::string& host) { return !answers.contains(host); });
}

std::map<std::string, network::Interface> Doctor::FindRoutes() {
  Survey survey(options_.interfaces);
  const HostFacts* const own = links_.at(kThisHost).facts();
  const bool outside =
      own != nullptr && std::ranges::count(hosts_, kThisHost) == 0;
  for (const std::string& witness : hosts_) {
    if (outside) survey.Plan(witness, kThisHost, *own);
    for (const std::string& target : hosts_) {
      if (witness != target)
        survey.Plan(witness, target, *links_.at(target).facts());
    }
  }
  for (const auto& [host, answer] : Ask(survey.Requests()))
    survey.TakeAnswer(host, answer);

  std::map<std::string, std::vector<network::Interface>> usable;
  for (const std::string& target : hosts_) {
    if (outside && survey.Reached(target, kThisHost).empty()) {
      Print(
          {kFailure, "reach", survey.ExplainFailure({&target, 1}, kThisHost)});
    }
    std::vector<std::string> witnesses;
    for (const std::string& witness : hosts_) {
      if (witness == target) continue;
      if (survey.Reached(witness, target).empty()) {
        Print(
            {kFailure, "reach", survey.ExplainFailure({&witness, 1}, target)});
      } else {
        witnesses.push_back(witness);
      }
    }
    usable[target] = survey.ReachedByAll(witnesses, target);
    if (usable[target].empty() && !witnesses.empty()) {
      Print({kFailure, "reach", survey.ExplainFailure(witnesses, target),
             "put the hosts on one network"});
    }
  }
  std::map<std::string, network::Interface> routes = ChooseInterfaces(usable);
  for (const std::string& host : hosts_) {
    if (!routes.contains(host)) continue;
    const network::Interface& chosen = routes.at(host);
    Print({kGood, "interface",
           absl::StrCat(NameOf(host), " uses ", chosen.name, ", ",
                        chosen.address)});
  }
  return routes;
}

// In each round every host sends to one peer and receives from one.
void Doctor::MeasurePairs(
    const std::map<std::string, network::Interface>& routes) {
  std::vector<std::pair<std::string, int>> pairs;
  std::vector<int> speeds;
  for (size_t shift = 1; shift < hosts_.size(); ++shift) {
    Answers requests;
    std::map<std::string, std::string> senders;
    for (size_t i = 0; i < hosts_.size(); ++i) {
      const std::string& sender = hosts_[i];
      const std::string& receiver = hosts_[(i + shift) % hosts_.size()];
      if (!routes.contains(sender)) continue;
      const HostFacts& facts = *links_.at(sender).facts();
      requests.emplace(
          receiver, Message{kMeasure, facts.beacon, routes.at(sender).address,
                            facts.beacon_port});
      senders[receiver] = sender;
    }
    for (const auto& [receiver, answer] : Ask(requests)) {
      pairs.emplace_back(
          absl::StrCat(NameOf(senders.at(receiver)), " to ", NameOf(receiver)),
          answer.Number(1));
      speeds.push_back(answer.Number(1));
    }
  }
  std::ranges::sort(pairs);
  std::ranges::sort(speeds);
  for (const auto& [name, megabits] : pairs) {
    const std::string text = absl::StrCat(name, ": ", megabits, " Mbit/s");
    if (megabits == 0) {
      Print({kFailure, "bandwidth", text,
             "connections open, but data does not flow; check that both have "
             "the same MTU"});
    } else if (megabits > kSlowShare * speeds[speeds.size() * 3 / 4]) {
      Print({kGood, "bandwidth", text});
    } else {
      Print({kWarning, "bandwidth", text,
             "that is far below the other pairs; check their links, other "
             "traffic, and whether they are in one zone"});
    }
  }
}

Doctor::Answers Doctor::Ask(const Answers& requests) {
  for (const auto& [host, request] : requests) links_.at(host).Send(request);
  return Await([&](const std::string& host, const Answers& answers) {
    return !requests.contains(host) || answers.contains(host);
  });
}

Doctor::Answers Doctor::Await(
    absl::FunctionRef<bool(const std::string&, const Answers&)> done) {
  Answers answers;
  for (;;) {
    std::vector<pollfd> polled;
    bool waiting = false;
    for (auto& [host, link] : links_) {
      for (Message& message : link.Tick(absl::Now()))
        answers.insert_or_assign(host, std::move(message));
      waiting |= !link.loss() && !done(host, answers);
      for (const pollfd& one : link.awaited()) polled.push_back(one);
    }
    if (!waiting) return answers;
    poll(polled.data(), polled.size(), /*timeout=*/200);
  }
}

void Doctor::Print(const Finding& finding) {
  constexpr std::array kLabels = {"ok", "warning", "FAILED"};
  const int level = static_cast<int>(finding.level);
  ++counts_[level];
  std::cout << absl::StrFormat("  %-8s %-14s %s\n", kLabels[level],
                               finding.topic, finding.text);
  if (!finding.advice.empty())
    std::cout << absl::StrFormat("  %-8s %-14s %s\n", "",
                                 "to mend it:", finding.advice);
  std::cout.flush();
}

}  // namespace

int RunDoctor(std::span<const std::string> words) {
  const absl::StatusOr<RunOptions> options = ParseHostOptions(words);
  if (!options.ok()) {
    std::cerr << "halay doctor: " << options.status().message()
              << " (see halay doctor --help)\n";
    return kExitBadInput;
  }
  if (options->request == RunOptions::Request::kHelp) {
    std::cout << kUsage;
    return 0;
  }
  // An agent that has gone must not end this process.
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  sigprocmask(SIG_BLOCK, &broken_pipe, nullptr);
  RaiseFileLimit();
  return Doctor(*options).Run();
}

}  // namespace halay::launcher
