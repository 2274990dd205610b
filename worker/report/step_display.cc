#include "worker/report/step_display.h"

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "worker/metrics.h"

namespace halay::worker {

void StepDisplay::Begin(const std::string& activity) {
  if (job_.leads()) progress_.emplace(activity, run_.steps, "steps");
}

void StepDisplay::Show(const StepReport& report, const PhaseSeconds& booked,
                       double samples_per_second) {
  if (!progress_) return;
  const bool last = report.step == run_.steps;
  const int64_t printing = rules_ != nullptr ? rules_->steps_per_print : 0;
  const bool logs = report.logged && run_.has_log;
  // A run without epochs has no other lines to follow it by.
  const bool prints = printing > 0 ? last || report.step % printing == 0
                                   : logs && !run_.has_epochs;
  if (prints || logs) {
    const std::string line =
        absl::StrCat("step ", report.step, ": ", Describe(report.train));
    if (prints) {
      job_.Say(line);
    } else {
      job_.Log(line);
    }
  }
  if (rules_ != nullptr && rules_->wall_clock_breakdown &&
      (printing > 0 ? prints : logs)) {
    job_.Say(breakdown_.LineAt(report.step, booked));
  }
  progress_->Update(report.step, absl::StrFormat("loss %.4f, %.1f samples/s",
                                                 ValueOf(report.train, "loss"),
                                                 samples_per_second));
  if (last) progress_->Finish();
}

}  // namespace halay::worker
