#include "tools/launcher/job.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "runtime/launch_contract.h"
#include "tools/launcher/coordinator_keeper.h"
#include "tools/launcher/elastic_policy.h"
#include "tools/launcher/failure_report.h"
#include "tools/launcher/guard.h"
#include "tools/launcher/output_relay.h"
#include "tools/launcher/ranks.h"
#include "tools/launcher/starter.h"
#include "tools/launcher/supervisor.h"

namespace halay::launcher {
namespace {

// For the survivors of a failure to get their error and end by themselves.
constexpr absl::Duration kSurvivorsTime = absl::Seconds(2);

// Decides when the job is over, and why.
class Job {
 public:
  Job(const RunOptions& options, const FailureReport& report, int signals,
      int failure_fd, OutputRelay& relay)
      : options_(options),
        report_(report),
        relay_(relay),
        supervisor_(options, report, signals, relay),
        starter_(options, report, failure_fd, relay, supervisor_) {}

  int Run(VerdictListener listener);

 private:
  // Follows the policy until the job is over or a rank has saved its work.
  std::optional<Verdict> Steer(ElasticPolicy& policy);
  // Returns a verdict if the job cannot go on.
  std::optional<Verdict> Perform(const ElasticPolicy::Action& action);
  // Waits for the ranks to finish, one process to fail, or a stop signal.
  Verdict Watch();

  const RunOptions& options_;
  const FailureReport& report_;
  OutputRelay& relay_;
  Supervisor supervisor_;
  Starter starter_;
  CoordinatorKeeper& coordinator_ = supervisor_.coordinator();
  Ranks& ranks_ = supervisor_.ranks();
  bool lost_ranks_ = false;
};

int Job::Run(VerdictListener listener) {
  std::optional<Verdict> early = starter_.StartJob();
  if (!early && supervisor_.policy() != nullptr)
    early = Steer(*supervisor_.policy());
  supervisor_.StopAdapting();
  Verdict verdict = early ? *std::move(early) : Watch();

  // Whatever ends from here on ends because it is told to, and is not blamed.
  const bool interrupted = verdict.exit_code == 0 && supervisor_.stopping();
  supervisor_.Stop(verdict);
  if (interrupted)
    verdict = Interrupted(supervisor_.stop_signal(), ranks_.endings());
  if (verdict.ranks_can_save) AddLastWords(ranks_.endings(), verdict);
  listener(verdict);

  const Cluster& cluster = supervisor_.layout().cluster();
  // A slow reader gets all the output, unless the user has asked to stop.
  supervisor_.Await(
      [&] { return cluster.flushed() || supervisor_.stopping(); });
  supervisor_.Await([&] { return cluster.flushed(); }, kMoment);
  const bool failed = verdict.exit_code != 0 &&
                      verdict.exit_code != kExitBadInput && !verdict.requested;
  if ((failed || lost_ranks_) && report_.Written()) {
    relay_.Say("the ranks' last operations are in " + report_.path());
  } else {
    report_.Discard();
  }

  relay_.Finish(verdict.message);
  supervisor_.Await(
      [&] { return relay_.finished() || supervisor_.stopping(); });
  if (!supervisor_.Await([&] { return relay_.finished(); },
                         options_.grace_period + kMoment)) {
    _exit(verdict.exit_code != 0 ? verdict.exit_code
                                 : 128 + supervisor_.stop_signal());
  }
  return verdict.exit_code;
}

std::optional<Verdict> Job::Steer(ElasticPolicy& policy) {
  while (!supervisor_.stopping() &&
         std::ranges::none_of(ranks_.endings(), &Ending::saved)) {
    ranks_.ForgetEndings();  // The policy has them.
    if (coordinator_.failure()) return coordinator_.failure();
    policy.SetSlots(supervisor_.layout().Choose(starter_.most_ranks()));
    if (!supervisor_.suspended()) {
      for (const ElasticPolicy::Action& action :
           policy.Decide(supervisor_.now())) {
        if (auto verdict = Perform(action)) return verdict;
      }
    }
    if (policy.verdict()) return policy.verdict();
    supervisor_.Poll(kTick);
    lost_ranks_ = policy.lost_ranks();
  }
  return std::nullopt;
}

std::optional<Verdict> Job::Perform(const ElasticPolicy::Action& action) {
  if (!action.line.empty()) relay_.Say(action.line);
  std::optional<Verdict> verdict;
  switch (action.kind) {
    case ElasticPolicy::Action::Kind::kLaunch:
      verdict = starter_.StartRank(action.slot, action.incarnation);
      if (verdict) verdict->ranks_can_save = true;
      break;
    case ElasticPolicy::Action::Kind::kRetire:
      coordinator_.Retire(action.slot, action.incarnation);
      break;
    case ElasticPolicy::Action::Kind::kClear:
      ranks_.Clear(action.slot);
      break;
  }
  return verdict;
}

Verdict Job::Watch() {
  const auto over = [&] { return ranks_.AllEnded() || supervisor_.stopping(); };
  std::optional<Ending> culprit;
  const auto find_culprit = [&] {
    culprit = FindCulprit(ranks_.endings());
    return culprit || coordinator_.failure();
  };
  supervisor_.Await([&] { return find_culprit() || over(); });
  const absl::Time noticed = absl::Now();
  // A failing rank leaves the job before it exits, so its peers may end first.
  // Stopping it now would lose its exit code, and perhaps its last words.
  const auto unexplained = [&] { return !culprit || culprit->blames_peer(); };
  supervisor_.Await(
      [&] {
        return !find_culprit() || !unexplained() || coordinator_.failure() ||
               over() || ranks_.AllEndedOrStopped();
      },
      options_.grace_period);
  if (!culprit || (unexplained() && coordinator_.failure())) {
    return coordinator_.failure().value_or(Verdict{});
  }
  if (culprit->saved()) {
    // SIGTERM came to a rank, not to the launcher. The others are leaving too.
    supervisor_.Await(over, options_.grace_period);
    return Interrupted(SIGTERM, ranks_.endings());
  }
  // No notice tells a node of the group, unless it runs the coordinator.
  const bool grouped = supervisor_.grouped() ||
                       (options_.node && !options_.node->starts_coordinator);
  if (grouped) supervisor_.Await(over, noticed + kSurvivorsTime - absl::Now());
  Verdict verdict = Blame(*culprit);
  if (culprit->frozen) AddPeersCause(ranks_.endings(), verdict);
  return verdict;
}

int Supervise(const RunOptions& options, const FailureReport& report,
              int signals, VerdictListener listener) {
  // Reserves a low number for the ranks' failure descriptor: a POSIX shell can
  // redirect only to one digit.
  const UniqueFd failure_slot(open("/dev/null", O_RDONLY | O_CLOEXEC));
  UniqueFd event(eventfd(0, EFD_CLOEXEC));
  if (!event.valid() || !failure_slot.valid()) {
    std::perror("halay: cannot start the job");
    return kExitFailure;
  }
  OutputRelay relay(std::move(event));
  return Job(options, report, signals, failure_slot.get(), relay).Run(listener);
}

}  // namespace

int RunJob(const RunOptions& options, VerdictListener listener) {
  const absl::StatusOr<FailureReport> report =
      FailureReport::Name(options.failure_report);
  if (!report.ok()) {
    std::cerr << "halay: " << report.status().message() << '\n';
    return kExitFailure;
  }
  return RunGuarded(
      [&](int signals) {
        return Supervise(options, *report, signals, listener);
      },
      [&] { report->Discard(); });
}

}  // namespace halay::launcher
