// Starts a job's processes: the coordinator once there are hosts, then ranks.

#ifndef HALAY_TOOLS_LAUNCHER_STARTER_H_
#define HALAY_TOOLS_LAUNCHER_STARTER_H_

#include <optional>

#include "tools/launcher/commands.h"
#include "tools/launcher/coordinator_keeper.h"
#include "tools/launcher/failure_report.h"
#include "tools/launcher/layout.h"
#include "tools/launcher/output_relay.h"
#include "tools/launcher/reserved_port.h"
#include "tools/launcher/run_options.h"
#include "tools/launcher/supervisor.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {

// Its functions return a verdict if the job cannot go on.
class Starter {
 public:
  Starter(const RunOptions& options, const FailureReport& report,
          int failure_fd, OutputRelay& relay, Supervisor& supervisor)
      : options_(options),
        report_(report),
        relay_(relay),
        supervisor_(supervisor),
        facts_{.failure_fd = failure_fd} {}

  // Call it once, and first. A stop signal cuts it short, without a verdict.
  std::optional<Verdict> StartJob();
  std::optional<Verdict> StartRank(int slot, int incarnation);

  int most_ranks() const { return most_ranks_; }

 private:
  std::optional<Verdict> AwaitSlots();
  std::optional<Verdict> StartCoordinator(const Sizes& sizes);
  std::optional<Verdict> AwaitCoordinator(const Node& node);
  std::optional<Verdict> ChooseMaster();

  const RunOptions& options_;
  const FailureReport& report_;
  OutputRelay& relay_;
  Supervisor& supervisor_;
  Layout& layout_ = supervisor_.layout();
  CoordinatorKeeper& coordinator_ = supervisor_.coordinator();

  JobFacts facts_;
  ReservedPort master_port_;
  int most_ranks_ = 0;
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_STARTER_H_
