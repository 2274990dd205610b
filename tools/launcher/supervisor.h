// Owns a job's processes, and looks after them while its caller waits: it
// reaps them, passes signals on, and in the end stops them.

#ifndef HALAY_TOOLS_LAUNCHER_SUPERVISOR_H_
#define HALAY_TOOLS_LAUNCHER_SUPERVISOR_H_

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tools/launcher/coordinator_keeper.h"
#include "tools/launcher/discovery.h"
#include "tools/launcher/elastic_policy.h"
#include "tools/launcher/failure_report.h"
#include "tools/launcher/layout.h"
#include "tools/launcher/output_relay.h"
#include "tools/launcher/ranks.h"
#include "tools/launcher/run_options.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {

// For things that normally take an instant, whatever the grace period is.
inline constexpr absl::Duration kMoment = absl::Seconds(1);
inline constexpr absl::Duration kTick = absl::Milliseconds(200);

class Supervisor : private CoordinatorKeeper::Listener {
 public:
  // `signals` is the descriptor that RunGuarded gives.
  Supervisor(const RunOptions& options, const FailureReport& report,
             int signals, OutputRelay& relay)
      : options_(options), report_(report), signals_(signals), relay_(relay) {}

  // Looks after the processes until `done` or `timeout`, and returns `done`.
  bool Await(absl::FunctionRef<bool()> done,
             absl::Duration timeout = absl::InfiniteDuration());
  // Likewise, until anything happens.
  void Poll(absl::Duration timeout);
  // Ends every process, politely at first.
  void Stop(const Verdict& verdict);

  // From now on the layout follows the script's answers.
  const Discovery& StartDiscovery(const std::string& script);
  // From now on the policy hears of every group and every ending.
  void StartPolicy(const Sizes& sizes);
  // Ends both.
  void StopAdapting();

  Layout& layout() { return layout_; }
  CoordinatorKeeper& coordinator() { return coordinator_; }
  Ranks& ranks() { return ranks_; }
  ElasticPolicy* policy() { return policy_ ? &*policy_ : nullptr; }

  // Counts only time in which the job was meant to run and this process did.
  absl::Time now() const { return now_; }
  bool suspended() const { return suspended_; }
  // The first that the user sent, or 0.
  int stop_signal() const { return stop_signal_; }
  bool stopping() const { return stop_signal_ != 0; }
  // Whether the coordinator has told of a group.
  bool grouped() const { return grouped_; }

 private:
  void HandleSignal(int number);
  void Reap();
  void ObserveRank(pid_t pid, int status, const std::string& fate = "");
  // For the ranks and their children, on every host.
  void SignalRanks(int number, std::set<pid_t> spared = {});

  void OnGroup(int size) override;
  void OnEvict(int slot, int incarnation, const std::string& why) override;
  void OnCoordinatorLost() override;

  const RunOptions& options_;
  const FailureReport& report_;
  const int signals_;
  OutputRelay& relay_;

  Layout layout_{options_, relay_};
  Cluster& cluster_ = layout_.cluster();
  CoordinatorKeeper coordinator_{relay_, *this};
  Ranks ranks_{relay_, options_.timestamps};
  std::optional<Discovery> discovery_;
  std::optional<ElasticPolicy> policy_;
  bool grouped_ = false;

  absl::Time now_;
  absl::Time last_poll_ = absl::Now();
  bool suspended_ = false;

  int stop_signal_ = 0;
  absl::Time stop_signal_time_;
  bool impatient_ = false;  // A second Ctrl-C cuts the grace period short.
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_SUPERVISOR_H_
