#include "coordinator/metrics_text.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "coordinator/printable.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {
namespace {

using proto::RankStatus;

std::string Quoted(std::string_view bytes) {
  return absl::StrCat(
      "\"",
      absl::StrReplaceAll(Printable(bytes), {{"\\", "\\\\"}, {"\"", "\\\""}}),
      "\"");
}

class Exposition {
 public:
  explicit Exposition(const proto::JobStatus& job) : job_(job) {
    // Prometheus refuses a repeated series, and a slot can briefly hold both a
    // process and its successor.
    for (const RankStatus& rank : job.ranks()) {
      by_labels_[absl::StrCat("{rank=\"", rank.rank(), "\",slot=\"",
                              rank.slot(), "\",host=", Quoted(rank.host()),
                              "}")] = &rank;
    }
  }

  void OfJob(std::string_view name, std::string_view help, double value) {
    Declare(name, help);
    Sample(name, "", value);
  }

  template <typename Value>
  void OfRanks(std::string_view name, std::string_view help,
               Value (RankStatus::*field)() const) {
    Declare(name, help);
    for (const auto& [labels, rank] : by_labels_) {
      Sample(name, labels, static_cast<double>((rank->*field)()));
    }
  }

  void OfStates(std::string_view name, std::string_view help) {
    Declare(name, help);
    for (int number = 0; number < RankStatus::State_ARRAYSIZE; ++number) {
      const auto state = static_cast<RankStatus::State>(number);
      Sample(name, absl::StrCat("{state=\"", StateName(state), "\"}"),
             std::ranges::count(job_.ranks(), state, &RankStatus::state));
    }
  }

  const std::string& text() const { return text_; }

 private:
  void Declare(std::string_view name, std::string_view help) {
    absl::StrAppend(&text_, "# HELP ", name, " ", help, "\n# TYPE ", name,
                    name.ends_with("_total") ? " counter\n" : " gauge\n");
  }

  void Sample(std::string_view name, std::string_view labels, double value) {
    absl::StrAppendFormat(&text_, "%s%s %.15g\n", name, labels, value);
  }

  const proto::JobStatus& job_;
  std::map<std::string, const RankStatus*> by_labels_;
  std::string text_;
};

}  // namespace

std::string StateName(RankStatus::State state) {
  return absl::AsciiStrToLower(RankStatus::State_Name(state));
}

std::string MetricsText(const proto::JobStatus& job) {
  Exposition out(job);
  out.OfJob("halay_uptime_seconds", "Time since the coordinator started.",
            job.uptime_seconds());
  out.OfJob("halay_decisions_total", "Operations that were negotiated.",
            job.decisions());
  out.OfJob("halay_failures_total", "Groups that ended in a failure.",
            job.failures());
  out.OfJob("halay_warnings_total", "Warnings that the coordinator printed.",
            job.warnings());
  out.OfJob("halay_group", "The number of an elastic job's current group.",
            job.group());
  out.OfJob("halay_min_ranks",
            "The fewest ranks that an elastic job trains on.", job.min_size());
  out.OfStates("halay_ranks", "Ranks in each state.");

  out.OfRanks("halay_rank_step", "The step that the program last reported.",
              &RankStatus::step);
  out.OfRanks("halay_rank_steps_per_second", "The recent rate of steps.",
              &RankStatus::steps_per_second);
  out.OfRanks("halay_rank_samples_per_second", "The recent rate of samples.",
              &RankStatus::samples_per_second);
  out.OfRanks("halay_rank_resident_bytes", "Resident host memory.",
              &RankStatus::resident_bytes);
  out.OfRanks("halay_rank_device_bytes", "Memory in use on the GPU.",
              &RankStatus::device_bytes);
  out.OfRanks("halay_rank_stalled_seconds",
              "How long the rank has waited with nothing happening.",
              &RankStatus::stalled_seconds);
  out.OfRanks("halay_rank_silent_seconds",
              "Time since the rank's last message.",
              &RankStatus::silent_seconds);
  return out.text();
}

}  // namespace halay::coordinator
