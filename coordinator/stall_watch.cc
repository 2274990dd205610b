#include "coordinator/stall_watch.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "coordinator/attendee.h"
#include "coordinator/diagnosis.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {
namespace {

using Kind = StallWatch::Finding::Kind;

constexpr int kQuietPulses = 2;

bool IsPresent(const Attendee& rank) {
  return rank.state == Attendee::State::kPresent;
}

StallWatch::Finding DescribeStall(Kind kind, absl::Duration length,
                                  Diagnosis& diagnosis) {
  const std::vector<int> laggards = diagnosis.Laggards();
  const int64_t seconds = absl::ToInt64Seconds(length);
  StallWatch::Finding finding = {.kind = kind};
  if (laggards.empty()) {
    finding.text = absl::StrCat("ranks have waited for ", seconds, " s");
  } else {
    finding.laggard = laggards.front();
    finding.text = absl::StrCat(diagnosis.Name(laggards),
                                laggards.size() == 1 ? " has" : " have",
                                " kept others waiting for ", seconds, " s");
  }
  absl::StrAppend(&finding.text,
                  kind == Kind::kTimeout ? ", past --stall_timeout" : "",
                  diagnosis.Table());
  return finding;
}

}  // namespace

void StallWatch::NotePulse(int rank, bool changed) {
  Quiet& quiet = quiet_[rank];
  if (quiet.since_change != changes_) quiet = {.since_change = changes_};
  if (!changed) quiet.pulses = std::min(quiet.pulses + 1, kQuietPulses);
}

bool StallWatch::AllStandStill(std::span<const Attendee> ranks,
                               absl::Duration now) const {
  if (now - changed_at_ < absl::Seconds(kQuietPulses)) return false;
  uint64_t in_flight = 0;
  bool any = false;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (ranks[rank].state == Attendee::State::kLeft) continue;
    const proto::Pulse& pulse = ranks[rank].pulse();
    if (!IsPresent(ranks[rank]) || ranks[rank].IsSilent(now) ||
        quiet_[rank].since_change != changes_ ||
        quiet_[rank].pulses < kQuietPulses ||
        pulse.standing() == proto::Pulse::RUNNING || pulse.has_transferring()) {
      return false;
    }
    in_flight +=
        static_cast<uint64_t>(pulse.balance()) + ranks[rank].decisions_sent;
    any = true;
  }
  return any && in_flight == 0;
}

std::optional<StallWatch::Finding> StallWatch::Check(
    std::span<const Attendee> ranks, Diagnosis& diagnosis, absl::Duration now) {
  if (std::exchange(changes_seen_, changes_) != changes_) changed_at_ = now;
  absl::Duration longest;
  bool all_blocked = true;
  for (const Attendee& rank : ranks) {
    if (!IsPresent(rank) || rank.IsSilent(now)) continue;
    longest = std::max(longest, rank.stalled());
    all_blocked &= rank.pulse().standing() == proto::Pulse::BLOCKED;
  }
  if (longest < warned_at_ || longest == absl::ZeroDuration()) {
    warned_at_ = absl::ZeroDuration();
    warned_of_standstill_ = false;
  }

  if (AllStandStill(ranks, now)) {
    if (all_blocked) {
      return Finding{
          .kind = Kind::kDeadlock,
          .text = "deadlock: every rank waits, and none can submit anything" +
                  diagnosis.Table()};
    }
    if (!std::exchange(warned_of_standstill_, true)) {
      return Finding{.text =
                         "every rank waits; this is a deadlock unless another "
                         "thread submits what is missing" +
                         diagnosis.Table()};
    }
  }
  if (options_.stall_timeout_s > 0 &&
      longest >= absl::Seconds(options_.stall_timeout_s)) {
    return DescribeStall(Kind::kTimeout, longest, diagnosis);
  }
  if (options_.stall_warning_s == 0 ||
      longest <
          std::max(absl::Seconds(options_.stall_warning_s), 2 * warned_at_)) {
    return std::nullopt;
  }
  warned_at_ = longest;
  return DescribeStall(Kind::kWarning, longest, diagnosis);
}

}  // namespace halay::coordinator
