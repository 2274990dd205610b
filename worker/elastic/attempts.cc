#include "worker/elastic/attempts.h"

#include <array>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "runtime/torch/collectives.h"
#include "runtime/torch/error.h"

namespace halay::worker {

void RunToTheEnd(Job& job, absl::FunctionRef<void(Carryover&)> attempt) {
  Carryover kept;
  for (;;) {
    std::string cause;
    try {
      attempt(kept);
      job.Finish();
      return;
    } catch (const RegroupingWanted&) {
      cause = "a rank comes or goes";
    } catch (const CollectiveError& error) {
      if (!job.session().elastic() ||
          error.code() != absl::StatusCode::kAborted) {
        throw;
      }
      cause = error.what();
    }
    const int before = job.size();
    job.Regroup();
    ++kept.regroupings;
    job.Say(absl::StrCat("regrouped from ", before, " to ", job.size(),
                         job.size() == 1 ? " rank: " : " ranks: ", cause));
  }
}

bool AwaitRegrouping(const Job& job, Interruption interruption) {
  for (;;) {
    std::array votes = {interruption.came() ? 1.0 : 0.0,
                        job.session().regroup_wanted() ? 1.0 : 0.0};
    SumOverRanks(job.session(), "waiting for more ranks", votes);
    if (votes[0] > 0) return false;
    if (votes[1] > 0) return true;
    absl::SleepFor(absl::Milliseconds(100));
  }
}

}  // namespace halay::worker
