#include <algorithm>
#include <climits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"
#include "coordinator/options.h"
#include "runtime/launch_contract.h"
#include "runtime/other_launchers.h"
#include "runtime/session.h"
#include "runtime/setting_variables.h"
#include "runtime/variables.h"

namespace halay {
namespace {

absl::Status Require(const char* name, const char* because_of) {
  if (!Variable(name).empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      because_of, " is ", Variable(because_of), ", but ", name, " is not set"));
}

}  // namespace

absl::StatusOr<SessionOptions> SessionOptions::FromEnvironment() {
  SessionOptions options;
  // Update keeps the first error. Half a set of variables must never pass for
  // a job of one rank.
  absl::Status status =
      ReadNumber(kSizeVariable, 1, coordinator::kMaxRanks, options.size);
  if (!status.ok()) return status;
  if (!Variable(kRankVariable).empty()) {
    status.Update(Require(kSizeVariable, kRankVariable));
  }
  if (options.size > 1) {
    status.Update(Require(kRankVariable, kSizeVariable));
    status.Update(Require(kCoordinatorVariable, kSizeVariable));
  }
  int elastic = 0;
  status.Update(ReadNumber(kElasticVariable, 0, 1, elastic));
  options.elastic = elastic == 1;
  if (options.elastic)
    status.Update(Require(kCoordinatorVariable, kElasticVariable));
  int incarnation = 0;
  status.Update(ReadNumber(kIncarnationVariable, 0, INT_MAX, incarnation));
  options.incarnation = incarnation;
  // An elastic job may grow past its first size.
  const int slots = options.elastic ? coordinator::kMaxRanks : options.size;
  status.Update(ReadNumber(kRankVariable, 0, slots - 1, options.rank));
  status.Update(ReadNumber(kRanksPerHostVariable, 1, coordinator::kMaxRanks,
                           options.ranks_per_host));
  // All ranks are on this machine, unless the launcher says otherwise.
  options.local_size =
      std::max(options.size, std::min(options.rank, slots - 1) + 1);
  status.Update(ReadNumber(kLocalSizeVariable, 1, slots, options.local_size));
  options.local_rank = options.rank % std::max(options.local_size, 1);
  status.Update(ReadNumber(kLocalRankVariable, 0, options.local_size - 1,
                           options.local_rank));
  int start_seconds = 0;
  status.Update(ReadNumber(Variable(kStartTimeoutVariable).empty()
                               ? kHorovodStartTimeoutVariable
                               : kStartTimeoutVariable,
                           1, kLongestStartSeconds, start_seconds));
  if (start_seconds > 0) options.start_timeout = absl::Seconds(start_seconds);
  if (!status.ok()) return status;

  absl::StatusOr<coordinator::Credentials> credentials =
      coordinator::Credentials::FromEnvironment();
  if (!credentials.ok()) return credentials.status();
  options.credentials = *std::move(credentials);
  options.timeline = Variable(kTimelineVariable);
  if (options.timeline.empty() &&
      Variable(kHorovodTimelineVariable) != kTimelineOnDemand) {
    options.timeline = Variable(kHorovodTimelineVariable);
  }
  options.coordinator = Variable(kCoordinatorVariable);
  if (!options.coordinator.empty()) {
    status = coordinator::Address::Parse(options.coordinator).status();
    if (!status.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(kCoordinatorVariable, ": ", status.message()));
    }
  }
  options.host = Variable(kHostVariable);
  if (!IsSet(kSizeVariable) && !options.elastic) {
    status = ReadOtherLauncher(options);
    if (!status.ok()) return status;
  }
  return options;
}

}  // namespace halay
