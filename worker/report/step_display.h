// What rank 0 says of each step, on the console and in the log file.

#ifndef HALAY_WORKER_REPORT_STEP_DISPLAY_H_
#define HALAY_WORKER_REPORT_STEP_DISPLAY_H_

#include <cstdint>
#include <optional>
#include <string>

#include "models/hub/progress_line.h"
#include "worker/deepspeed/rules.h"
#include "worker/deepspeed/wall_clock_breakdown.h"
#include "worker/job.h"
#include "worker/report/reporter.h"
#include "worker/report/time_ledger.h"

namespace halay::worker {

class StepDisplay {
 public:
  struct Run {
    int64_t steps_done = 0;
    int64_t steps = 0;
    bool has_epochs = false;
    bool has_log = false;
  };

  // `rules` may be null. It and `job` must outlive the display.
  StepDisplay(const Job& job, const DeepSpeedRules* rules, const Run& run)
      : job_(job), rules_(rules), run_(run), breakdown_(run.steps_done) {}

  // Starts the progress line, under that label.
  void Begin(const std::string& activity);
  // `booked` counts from the run's start.
  void Show(const StepReport& report, const PhaseSeconds& booked,
            double samples_per_second);

 private:
  const Job& job_;
  const DeepSpeedRules* rules_;
  Run run_;
  WallClockBreakdown breakdown_;
  std::optional<models::ProgressLine> progress_;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_REPORT_STEP_DISPLAY_H_
