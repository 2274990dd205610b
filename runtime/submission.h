#ifndef HALAY_RUNTIME_SUBMISSION_H_
#define HALAY_RUNTIME_SUBMISSION_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/backend.h"
#include "runtime/operation.h"
#include "runtime/request.h"

namespace halay {

// What a caller hands to the engine.
struct Submission {
  enum class Kind : uint8_t { kCollective, kSetChange, kJoin, kLeave };

  Kind kind = Kind::kCollective;
  std::shared_ptr<Operation> operation = std::make_shared<Operation>();
  Request request;
  // They own nothing of the caller's: the operation does.
  std::vector<Transfer> transfers;
  // The set that a change removes, if above 0.
  int removes = 0;
  // Of a leave: the process will register for the next group.
  bool regroups = false;
  // Set only for a timeline.
  std::chrono::steady_clock::time_point time;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_SUBMISSION_H_
