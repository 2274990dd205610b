#include "tests/runtime/simulation.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "coordinator/coordinator.h"
#include "coordinator/operation_key.h"
#include "proto/coordinator.pb.h"
#include "proto/peer.pb.h"
#include "runtime/replay.h"

namespace halay::simulation {
namespace {

constexpr int kCoordinator = -1;
constexpr uint64_t kIncarnation = 1;

struct Rank {
  explicit Rank(const Replay::Options& options) : replay(options) {}

  Replay replay;
  size_t next_action = 0;
  std::set<Label> unfinished;
  bool flush_due = false;
  bool blocked = false;
  bool leaving = false;
  // The coordinator that has welcomed it; 0 while none has.
  uint64_t coordinator = kIncarnation;
  Outcome outcome;
};

class Job {
 public:
  explicit Job(const Scenario& scenario)
      : scenario_(scenario),
        size_(static_cast<int>(scenario.programs.size())),
        random_(scenario.seed) {
    StartCoordinator();
    const int fan_out = 1 + static_cast<int>(random_() % 3);
    for (int rank = 0; rank < size_; ++rank) {
      ranks_.emplace_back(
          Replay::Options{.rank = rank,
                          .size = size_,
                          .fusion_threshold = scenario.fusion_threshold,
                          .plan_capacity = scenario.plan_capacity,
                          .fan_out = fan_out});
      proto::RankMessage message;
      message.mutable_registration()->set_rank(rank);
      message.mutable_registration()->set_size(size_);
      coordinator_->Receive(rank, message);
      Continue(rank);
    }
    coordinator_->TakeDeliveries();
  }

  std::vector<Outcome> Run() {
    while (!events_.empty()) {
      auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
    }
    std::vector<Outcome> outcomes;
    for (Rank& rank : ranks_) {
      rank.outcome.negotiations = rank.replay.negotiations();
      outcomes.push_back(std::move(rank.outcome));
    }
    return outcomes;
  }

 private:
  struct Path {
    double slowness = 0;
    double last_arrival = 0;
  };

  // Paths differ in speed up to a hundredfold, and each keeps its order.
  void Send(int from, int to, std::function<void()> arrive) {
    std::uniform_real_distribution<double> unit;
    Path& path = paths_[{from, to}];
    if (path.slowness == 0) path.slowness = std::pow(100, unit(random_));
    path.last_arrival = std::max(
        path.last_arrival, now_ + (path.slowness * std::pow(unit(random_), 3)));
    events_.emplace(path.last_arrival, std::move(arrive));
  }

  // Gives a rank something to do. It may do more before it flushes.
  void Tell(int from, int to, std::function<void(Rank&)> news) {
    Send(from, to, [this, to, news = std::move(news)] {
      Rank& rank = ranks_[to];
      if (rank.outcome.ended) return;
      news(rank);
      if (std::exchange(rank.flush_due, true)) return;
      Send(size_, to, [this, to] { Flush(to); });
    });
  }

  void Continue(int index) {
    Tell(index, index, [this, index](Rank& rank) {
      const Action& action = scenario_.programs[index][rank.next_action];
      rank.blocked = action.kind == Action::kWait
                         ? rank.unfinished.contains(action.label)
                         : action.kind == Action::kLeave;
      if (rank.blocked) return;
      if (action.kind != Action::kWait) rank.unfinished.insert(action.label);
      if (action.kind == Action::kJoin) rank.replay.Join(action.label);
      if (action.kind == Action::kSubmit) {
        rank.replay.Submit(action.label, action.request);
      }
      ++rank.next_action;
      Continue(index);
    });
  }

  void Flush(int index) {
    Rank& rank = ranks_[index];
    rank.flush_due = false;
    Replay::Effects& effects = rank.replay.Flush();
    for (auto& [to, message] : effects.to_peers) {
      SendToPeer(index, to, std::move(message));
    }
    if (effects.to_coordinator) {
      ++rank.outcome.messages_to_coordinator;
      Send(index, kCoordinator,
           [this, index, to = rank.coordinator,
            ready = *effects.to_coordinator] {
             if (to == incarnation_) Negotiate(index, ready);
           });
    }
    Record(effects, rank);

    if (rank.blocked) {
      const Action& action = scenario_.programs[index][rank.next_action];
      if (action.kind == Action::kLeave) {
        if (rank.unfinished.empty()) Leave(index);
      } else if (!rank.unfinished.contains(action.label)) {
        rank.blocked = false;
        Continue(index);
      }
    }
  }

  // A launch completes at once, which lets ranks drift further apart than any
  // backend would.
  static void Record(Replay::Effects& effects, Rank& rank) {
    Outcome& outcome = rank.outcome;
    for (Replay::Launch& launch : effects.launches) {
      for (const Replay::Launched& launched : launch.operations) {
        if (launched.ticket) rank.unfinished.erase(*launched.ticket);
      }
      outcome.launches.push_back(std::move(launch));
    }
    for (const Replay::Stranded& stranded : effects.stranded) {
      effects.results.emplace_back(
          stranded.ticket, absl::AbortedError(absl::StrCat(stranded.by)));
    }
    for (auto& [label, result] : effects.results) {
      outcome.results.emplace(label, std::move(result));
      rank.unfinished.erase(label);
    }
    outcome.largest_plan =
        std::max(outcome.largest_plan, rank.replay.plan_size());
  }

  void Leave(int index) {
    Rank& rank = ranks_[index];
    if (!std::exchange(rank.leaving, true)) {
      const std::string goodbye = rank.replay.Goodbye().SerializeAsString();
      for (int to = 0; to < size_; ++to) {
        if (to != index) SendToPeer(index, to, goodbye);
      }
    }
    rank.outcome.ended = !rank.replay.IsRelay();
  }

  void SendToPeer(int from, int to, std::string bytes) {
    Tell(from, to, [this, from, bytes = std::move(bytes)](Rank& rank) {
      ++rank.outcome.messages_from_peers;
      incoming_.ParseFromString(bytes);
      rank.replay.OnPeerMessage(from, incoming_);
    });
  }

  void StartCoordinator() {
    coordinator_.emplace(
        coordinator::Options{.size = size_,
                             .fusion_threshold = scenario_.fusion_threshold},
        incarnation_, [] { return absl::UnixEpoch(); });
  }

  void MaybeRestartCoordinator() {
    if (std::cmp_greater(incarnation_, scenario_.restarts) ||
        !std::bernoulli_distribution(scenario_.restart_chance)(random_)) {
      return;
    }
    ++incarnation_;
    StartCoordinator();
    for (int index = 0; index < size_; ++index) {
      Tell(kCoordinator, index, [this, index, to = incarnation_](Rank& rank) {
        rank.coordinator = 0;
        proto::RankMessage message;
        proto::Registration& registration = *message.mutable_registration();
        registration.set_rank(index);
        registration.set_size(size_);
        registration.set_returns(true);
        registration.mutable_group()->set_origin(kIncarnation);
        registration.mutable_group()->set_rank(index);
        registration.mutable_group()->set_size(size_);
        if (index == 0) *registration.mutable_legacy() = rank.replay.Legacy();
        Send(index, kCoordinator, [this, index, to, message] {
          if (to == incarnation_) TellCoordinator(index, message);
        });
      });
    }
  }

  void TellCoordinator(int from, const proto::RankMessage& message) {
    coordinator_->Receive(from, message);
    for (const coordinator::Delivery& delivery :
         coordinator_->TakeDeliveries()) {
      // Throws if the coordinator threw a rank out.
      const auto answer =
          std::get<coordinator::SharedMessage>(delivery.content);
      // One that is about to die may not get its answer out.
      const uint64_t sender = incarnation_;
      const bool survives_death = scenario_.restarts > 0 && random_() % 2 == 0;
      Tell(kCoordinator, static_cast<int>(delivery.stream),
           [this, answer, sender, survives_death](Rank& rank) {
             if (sender != incarnation_ && !survives_death)
               rank.coordinator = 0;
             if (answer->has_welcome()) {
               rank.coordinator = sender;
               ++rank.outcome.returns;
               rank.replay.OnCoordinatorBack(sender);
             } else if (rank.coordinator == sender) {
               rank.replay.OnDecisions(sender, answer->decisions());
             }
           });
    }
    MaybeRestartCoordinator();
  }

  void Negotiate(int from, const proto::Readiness& readiness) {
    if (coordinator_dead_) return;
    proto::RankMessage request;
    request.set_incarnation(incarnation_);
    *request.mutable_readiness() = readiness;
    TellCoordinator(from, request);
    if (!readiness.requests().empty() &&
        readiness.requests(0).operation().process_set() ==
            coordinator::kSetChanges) {
      return;
    }
    coordinator_dead_ = ++messages_read_ == scenario_.coordinator_lifetime;
    for (int to = 0; coordinator_dead_ && to < size_; ++to) {
      Tell(kCoordinator, to,
           [](Rank& rank) { rank.replay.OnCoordinatorLost("it died"); });
    }
  }

  const Scenario& scenario_;
  int size_;
  std::mt19937_64 random_;
  std::optional<coordinator::Coordinator> coordinator_;
  uint64_t incarnation_ = kIncarnation;
  int messages_read_ = 0;
  bool coordinator_dead_ = false;
  std::deque<Rank> ranks_;
  proto::PeerMessage incoming_;

  double now_ = 0;
  std::map<std::pair<int, int>, Path> paths_;
  std::multimap<double, std::function<void()>> events_;
};

}  // namespace

std::vector<Outcome> Simulate(const Scenario& scenario) {
  return Job(scenario).Run();
}

}  // namespace halay::simulation
