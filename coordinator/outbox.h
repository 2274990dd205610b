// What the coordinator's state machines want done.

#ifndef HALAY_COORDINATOR_OUTBOX_H_
#define HALAY_COORDINATOR_OUTBOX_H_

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

// Chosen by the caller, and never used for a second stream.
using StreamId = uint64_t;

// What goes to every rank is held once.
using SharedMessage = std::shared_ptr<const proto::CoordinatorMessage>;

struct Delivery {
  StreamId stream = 0;
  // A status ends the stream.
  std::variant<SharedMessage, absl::Status> content;
};

// For anyone but a rank.
struct Note {
  enum class Reader : uint8_t {
    kUser,
    kLauncher,  // A notice of launch_contract.h.
    kFailureReport,
  };

  Reader reader = Reader::kUser;
  std::string text;
};

struct Outbox {
  std::vector<Delivery> deliveries;
  std::vector<Note> notes;
  // Totals, for the metrics.
  uint64_t decisions = 0;
  uint64_t failures = 0;
  uint64_t warnings = 0;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_OUTBOX_H_
