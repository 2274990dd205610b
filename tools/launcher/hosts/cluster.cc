#include "tools/launcher/hosts/cluster.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/launcher/hosts/agent_protocol.h"
#include "tools/launcher/hosts/surroundings.h"
#include "tools/launcher/this_host.h"

namespace halay::launcher {
namespace {

// How many peers try each host's addresses. All pairs would not scale.
constexpr size_t kWitnesses = 8;
constexpr absl::Duration kRetryInterval = absl::Seconds(10);
// So that the coordinator, which knows the tensor and the step, speaks first.
constexpr absl::Duration kCoordinatorsLead = absl::Seconds(2);

// For a host without a peer yet. Its default route is the likeliest way to one.
std::vector<network::Interface> GuessInterfaces(
    const std::string& name, const HostFacts& facts,
    const std::vector<std::string>& allowed) {
  std::vector<network::Interface> interfaces = facts.interfaces;
  std::erase_if(interfaces, [&](const network::Interface& one) {
    return !IsAllowed(one.name, allowed);
  });
  if (name != kThisHost) return interfaces;
  const std::optional<network::Interface> usual =
      network::InterfaceToward("127.0.0.1");
  return usual && IsAllowed(usual->name, allowed) ? std::vector{*usual}
                                                  : interfaces;
}

}  // namespace

std::vector<RemoteStatus> Cluster::Tick(absl::Time now) {
  if (!closed_ && !listed_.empty()) {
    // It has an agent too, for the others to find, whether or not it has ranks.
    Connect(kThisHost, now);
    for (const HostSlots& entry : listed_) Connect(entry.host, now);
  }
  std::vector<RemoteStatus> statuses;
  for (auto& [name, host] : hosts_) {
    const std::vector<Message> news = host.link->Tick(now);
    for (const Message& message : news) {
      if (message.Is(kProbed) && survey_) survey_->TakeAnswer(name, message);
      if (message.Is(kCaution))
        relay_.Say(absl::StrCat(name, " ", message.Text(1)));
    }
    for (RemoteStatus& status : host.processes.Tick(news, *host.link)) {
      statuses.push_back(std::move(status));
    }
    if (host.link->loss() && host.state != State::kLost)
      Lose(name, *host.link->loss(), now);
  }
  if (closed_ || failure_ || hosts_.empty()) return statuses;
  if (survey_) EndSurvey(now);
  if (!survey_) BeginSurvey();
  return statuses;
}

void Cluster::Connect(const std::string& name, absl::Time now) {
  Host& host = hosts_[name];
  if (host.link &&
      (host.state != State::kLost || !options_.elastic() || survey_ ||
       !host.link->loss() || now - host.lost_at < kRetryInterval)) {
    return;
  }
  host.state = State::kNew;
  host.link.emplace(
      name, options_.ssh,
      absl::Seconds(options_.heartbeat_seconds) + kCoordinatorsLead, now);
}

void Cluster::BeginSurvey() {
  const HostFacts* const launcher = hosts_.at(kThisHost).link->facts();
  std::vector<std::string> peers;
  std::vector<std::string> newcomers;
  for (const auto& [name, host] : hosts_) {
    if (host.state == State::kLost) continue;
    if (host.link->facts() == nullptr) {
      // All are surveyed together at first. Later, no slow host holds up
      // others.
      if (host.last_loss.empty() && Usable().empty()) return;
      continue;
    }
    if (host.state == State::kNew) newcomers.push_back(name);
    if (IsListed(name)) peers.push_back(name);
  }
  if (hosts_.at(kThisHost).state == State::kLost) {
    for (const std::string& name : newcomers)
      Lose(name, "this host's own agent has failed", absl::InfinitePast());
    return;
  }
  // It needs no interface until it is listed.
  if (!IsListed(kThisHost)) std::erase(newcomers, kThisHost);
  if (launcher == nullptr || newcomers.empty()) return;

  survey_.emplace(options_.interfaces);
  for (const std::string& name : newcomers) {
    Host& host = hosts_.at(name);
    host.state = State::kSurveyed;
    host.witnesses.clear();
    const size_t place = std::ranges::upper_bound(peers, name) - peers.begin();
    for (size_t i = 0; i < peers.size() && host.witnesses.size() < kWitnesses;
         ++i) {
      const std::string& peer = peers[(place + i) % peers.size()];
      if (peer != name) host.witnesses.push_back(peer);
    }
    if (host.witnesses.empty()) host.witnesses.emplace_back(kThisHost);
    for (const std::string& witness : host.witnesses)
      survey_->Plan(witness, name, *host.link->facts());
    survey_->Plan(name, kThisHost, *launcher);
  }
  for (const auto& [name, request] : survey_->Requests())
    hosts_.at(name).link->Send(request);
}

void Cluster::EndSurvey(absl::Time now) {
  for (const std::string& name : survey_->Silent()) {
    const State state = hosts_.at(name).state;
    if (state != State::kLost && hosts_.at(name).link->facts() != nullptr)
      return;
  }
  // A host that cannot reach the launcher is no witness against the others.
  std::vector<std::string> surveyed;
  for (const auto& [name, host] : hosts_) {
    if (host.state != State::kSurveyed) continue;
    if (survey_->Reached(name, kThisHost).empty()) {
      Lose(name, survey_->ExplainFailure({&name, 1}, kThisHost), now);
    } else {
      surveyed.push_back(name);
    }
  }
  std::map<std::string, std::vector<network::Interface>> usable;
  for (auto& [name, host] : hosts_) {
    if (host.state == State::kReady) usable[name] = {host.site->interface};
    if (host.state != State::kSurveyed) continue;
    std::erase_if(host.witnesses, [&](const std::string& witness) {
      return hosts_.at(witness).state == State::kLost;
    });
    std::erase(host.witnesses, name);
    usable[name] =
        host.witnesses.empty()
            ? GuessInterfaces(name, *host.link->facts(), options_.interfaces)
            : survey_->ReachedByAll(host.witnesses, name);
  }
  const std::map<std::string, network::Interface> chosen =
      ChooseInterfaces(usable);
  for (const std::string& name : surveyed) {
    if (chosen.contains(name)) {
      Admit(name, chosen.at(name), now);
    } else {
      Lose(name, survey_->ExplainFailure(hosts_.at(name).witnesses, name), now);
    }
  }
  survey_.reset();
}

void Cluster::Admit(const std::string& name,
                    const network::Interface& interface, absl::Time now) {
  Host& host = hosts_.at(name);
  const std::vector<network::Interface> ways =
      survey_->Reached(name, kThisHost);
  const auto near =
      std::ranges::find(ways, interface.subnet, &network::Interface::subnet);
  if (name != kThisHost) {
    // Ranks here may be running already, and cannot change their interface.
    const std::optional<Site>& own = hosts_.at(kThisHost).site;
    if (own && std::ranges::count(ways, own->interface.name,
                                  &network::Interface::name) == 0) {
      Lose(name,
           absl::StrCat("it does not reach ", own->interface.name,
                        ", which this host's ranks use; --network_interface "
                        "chooses another"),
           now);
      return;
    }
    const absl::StatusOr<Message> surroundings = DescribeSurroundings(options_);
    if (!surroundings.ok()) {
      Lose(name, std::string(surroundings.status().message()), now);
      return;
    }
    host.link->Send(*surroundings);
  }
  host.site = {*host.link->facts(), interface,
               (near == ways.end() ? ways.front() : *near).address};
  host.state = State::kReady;
  host.last_loss.clear();
}

void Cluster::Lose(const std::string& name, const std::string& why,
                   absl::Time now) {
  Host& host = hosts_.at(name);
  const bool had_ranks = host.state == State::kReady;
  host.state = State::kLost;
  host.lost_at = now;
  host.link->Close();
  // The loss of a host in use is told by its ranks' endings.
  if (std::exchange(host.last_loss, why) == why || had_ranks || closed_) return;
  const std::string line = absl::StrCat("cannot use ", NameOf(name), ": ", why);
  if (options_.elastic()) {
    relay_.Say(line);
  } else if (!failure_) {
    failure_ = line;
  }
}

bool Cluster::IsListed(const std::string& name) const {
  return std::ranges::count(listed_, name, &HostSlots::host) > 0;
}

bool Cluster::settled() const {
  return std::ranges::all_of(listed_, [&](const HostSlots& entry) {
    const auto found = hosts_.find(entry.host);
    return found != hosts_.end() && (found->second.state == State::kReady ||
                                     !found->second.last_loss.empty());
  });
}

std::vector<HostSlots> Cluster::Usable() const {
  std::vector<HostSlots> usable;
  for (const HostSlots& entry : listed_) {
    const auto found = hosts_.find(entry.host);
    if (found != hosts_.end() && found->second.state == State::kReady)
      usable.push_back(entry);
  }
  return usable;
}

absl::StatusOr<Process> Cluster::Start(const std::string& host,
                                       const Command& command) {
  Host& chosen = hosts_.at(host);
  const pid_t id = next_id_++;
  absl::StatusOr<Process> process =
      chosen.processes.Start(id, command, *chosen.link);
  if (!process.ok()) return process;
  process->host = host;
  process->kill_remotely = [&chosen, id] { chosen.link->Send({kKill, id}); };
  return process;
}

void Cluster::Signal(int number) {
  for (auto& [name, host] : hosts_) {
    if (!host.processes.idle()) host.link->Send({kSignal, number});
  }
}

bool Cluster::idle() const {
  return std::ranges::all_of(
      hosts_, [](const auto& entry) { return entry.second.processes.idle(); });
}

bool Cluster::flushed() const {
  return std::ranges::all_of(hosts_, [](const auto& entry) {
    return entry.second.processes.flushed();
  });
}

void Cluster::Close() {
  closed_ = true;
  for (auto& [name, host] : hosts_) host.link->Close();
}

std::set<pid_t> Cluster::groups() const {
  std::set<pid_t> groups;
  for (const auto& [name, host] : hosts_) groups.insert(host.link->pid());
  return groups;
}

std::vector<pollfd> Cluster::awaited() const {
  std::vector<pollfd> awaited;
  for (const auto& [name, host] : hosts_) {
    for (const pollfd& one : host.link->awaited()) awaited.push_back(one);
    for (const pollfd& one : host.processes.awaited()) awaited.push_back(one);
  }
  return awaited;
}

}  // namespace halay::launcher
