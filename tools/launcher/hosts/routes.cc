#include "tools/launcher/hosts/routes.h"

#include <algorithm>
#include <climits>
#include <string_view>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/launcher/hosts/agent_protocol.h"
#include "tools/launcher/this_host.h"

namespace halay::launcher {
namespace {

using network::Interface;

}  // namespace

bool IsAllowed(const std::string& interface,
               const std::vector<std::string>& allowed) {
  return allowed.empty() ||
         std::ranges::any_of(allowed, [&](const std::string& entry) {
           return interface.starts_with(entry) || entry == "=" + interface;
         });
}

void Survey::Plan(const std::string& witness, const std::string& target,
                  const HostFacts& facts) {
  std::vector<Attempt>& attempts = witnesses_[witness].attempts;
  if (std::ranges::count(attempts, target, &Attempt::target) > 0) return;
  for (const Interface& interface : facts.interfaces) {
    if (!IsAllowed(interface.name, allowed_)) continue;
    attempts.push_back({target, interface, facts.beacon, facts.beacon_port});
  }
}

std::map<std::string, Message> Survey::Requests() const {
  std::map<std::string, Message> requests;
  for (const auto& [name, witness] : witnesses_) {
    Message request = {kProbe};
    for (const Attempt& attempt : witness.attempts) {
      request.Add(attempt.beacon);
      request.Add(attempt.interface.address);
      request.Add(attempt.port);
    }
    requests.emplace(name, std::move(request));
  }
  return requests;
}

void Survey::TakeAnswer(const std::string& witness, const Message& answer) {
  const auto found = witnesses_.find(witness);
  if (found == witnesses_.end()) return;
  found->second.answered = true;
  size_t word = 0;
  for (Attempt& attempt : found->second.attempts)
    attempt.reached = answer.Number(++word) != 0;
}

std::vector<std::string> Survey::Silent() const {
  std::vector<std::string> silent;
  for (const auto& [name, witness] : witnesses_) {
    if (!witness.answered) silent.push_back(name);
  }
  return silent;
}

std::vector<Interface> Survey::Reached(const std::string& witness,
                                       const std::string& target) const {
  std::vector<Interface> reached;
  for (const Attempt& attempt : witnesses_.at(witness).attempts) {
    if (attempt.target == target && attempt.reached)
      reached.push_back(attempt.interface);
  }
  return reached;
}

std::vector<Interface> Survey::ReachedByAll(
    std::span<const std::string> witnesses, const std::string& target) const {
  std::optional<std::vector<Interface>> common;
  for (const std::string& witness : witnesses) {
    if (!witnesses_.at(witness).answered) continue;
    const std::vector<Interface> reached = Reached(witness, target);
    if (!common) common = reached;
    std::erase_if(*common, [&](const Interface& one) {
      return std::ranges::count(reached, one.name, &Interface::name) == 0;
    });
  }
  return common.value_or(std::vector<Interface>());
}

std::string Survey::ExplainFailure(std::span<const std::string> witnesses,
                                   const std::string& target) const {
  for (const std::string& witness : witnesses) {
    if (!witnesses_.at(witness).answered || !Reached(witness, target).empty())
      continue;
    std::vector<std::string> tried;
    for (const Attempt& attempt : witnesses_.at(witness).attempts) {
      if (attempt.target != target) continue;
      tried.push_back(absl::StrCat(attempt.interface.address, " (",
                                   attempt.interface.name, ")"));
    }
    if (tried.empty()) {
      return absl::StrCat(NameOf(target),
                          " has no network interface that is up",
                          allowed_.empty() ? "" : " and is called ",
                          absl::StrJoin(allowed_, " or "));
    }
    return absl::StrCat(NameOf(witness), " reaches ", NameOf(target),
                        " at none of ", absl::StrJoin(tried, ", "),
                        "; the firewall or security group must let the hosts "
                        "reach each other on all TCP ports");
  }
  return absl::StrCat("no one interface of ", NameOf(target),
                      " is reached by all the other hosts");
}

std::map<std::string, Interface> ChooseInterfaces(
    const std::map<std::string, std::vector<Interface>>& usable) {
  struct Subnet {
    int hosts = 0;
    int megabits = INT_MAX;  // Of its slowest.
  };
  std::map<std::string, Subnet> subnets;
  for (const auto& [host, interfaces] : usable) {
    std::map<std::string, int> fastest;
    for (const Interface& one : interfaces) {
      fastest[one.subnet] = std::max(fastest[one.subnet], one.megabits);
    }
    for (const auto& [name, megabits] : fastest) {
      Subnet& subnet = subnets[name];
      ++subnet.hosts;
      subnet.megabits = std::min(subnet.megabits, megabits);
    }
  }
  const auto order = [&](const Interface& one) {
    const Subnet& subnet = subnets.at(one.subnet);
    return std::tuple(-subnet.hosts, -subnet.megabits, one.subnet,
                      -one.megabits);
  };
  std::map<std::string, Interface> chosen;
  for (const auto& [host, interfaces] : usable) {
    if (!interfaces.empty())
      chosen[host] = std::ranges::min(interfaces, {}, order);
  }
  return chosen;
}

}  // namespace halay::launcher
