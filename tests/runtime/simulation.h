// A job of real state machines, the coordinator's and every rank's, on a
// simulated network whose delays a seed chooses.

#ifndef HALAY_TESTS_RUNTIME_SIMULATION_H_
#define HALAY_TESTS_RUNTIME_SIMULATION_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/replay.h"
#include "runtime/request.h"

namespace halay::simulation {

// The same on all ranks for the operation that they should match.
using Label = Replay::Ticket;

// One line of a rank's program.
struct Action {
  enum Kind { kSubmit, kJoin, kWait, kLeave };

  Kind kind = kSubmit;
  Label label = 0;
  Request request;
};
using Program = std::vector<Action>;

struct Scenario {
  std::vector<Program> programs;  // By rank.
  uint64_t seed = 0;
  uint64_t fusion_threshold = 100;
  size_t plan_capacity = 1000;
  // The coordinator dies when it has read this many messages about collectives.
  std::optional<int> coordinator_lifetime;
  // After each message that it reads, it is replaced with this probability, so
  // many times at most.
  double restart_chance = 0;
  int restarts = 0;
};

struct Outcome {
  // Whether the rank's program ran to its end, and nobody needs it any more.
  bool ended = false;
  std::vector<Replay::Launch> launches;  // Their tickets are labels.
  // What ended without a launch. Stranding is kAborted, with the leaver's rank.
  std::map<Label, absl::StatusOr<int>> results;
  int64_t negotiations = 0;
  size_t largest_plan = 0;
  int messages_to_coordinator = 0;
  int messages_from_peers = 0;
  int returns = 0;
};

// Runs until nothing can happen. Returns an outcome for each rank.
std::vector<Outcome> Simulate(const Scenario& scenario);

}  // namespace halay::simulation

#endif  // HALAY_TESTS_RUNTIME_SIMULATION_H_
