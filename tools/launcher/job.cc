#include "tools/launcher/job.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "runtime/launch_contract.h"
#include "runtime/network/sockets.h"
#include "tools/launcher/commands.h"
#include "tools/launcher/coordinator_keeper.h"
#include "tools/launcher/discovery.h"
#include "tools/launcher/elastic_policy.h"
#include "tools/launcher/failure_report.h"
#include "tools/launcher/guard.h"
#include "tools/launcher/layout.h"
#include "tools/launcher/output_relay.h"
#include "tools/launcher/process_tree.h"
#include "tools/launcher/rank_logs.h"
#include "tools/launcher/ranks.h"
#include "tools/launcher/reserved_port.h"
#include "tools/launcher/secrets.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {
namespace {

// For things that normally take an instant, whatever the grace period is.
constexpr absl::Duration kMoment = absl::Seconds(1);
constexpr absl::Duration kTick = absl::Milliseconds(200);
// For the survivors of a failure to get their error and end by themselves.
constexpr absl::Duration kSurvivorsTime = absl::Seconds(2);
// For the coordinator to name a silent rank, before the launcher kills it.
constexpr absl::Duration kDiagnosisTime = absl::Seconds(5);
// For the coordinator to write its report after a SIGTERM.
constexpr absl::Duration kReportTime = absl::Seconds(5);

Verdict Failure(const absl::Status& status, int exit_code = kExitFailure) {
  return {exit_code, std::string(status.message())};
}

class Job : private CoordinatorKeeper::Listener {
 public:
  Job(const RunOptions& options, const FailureReport& report, int signals,
      int failure_fd, OutputRelay& relay)
      : options_(options),
        report_(report),
        signals_(signals),
        relay_(relay),
        facts_{.failure_fd = failure_fd} {}

  int Run(VerdictListener listener);

 private:
  // These return a verdict if the job cannot go on.
  std::optional<Verdict> Start();
  std::optional<Verdict> AwaitSlots();
  std::optional<Verdict> StartCoordinator(const Sizes& sizes);
  std::optional<Verdict> AwaitCoordinator(const Node& node);
  std::optional<Verdict> ChooseMaster();
  std::optional<Verdict> StartRank(int slot, int incarnation);
  // Follows the policy until the job is over or a rank has saved its work.
  std::optional<Verdict> Steer(ElasticPolicy& policy);
  std::optional<Verdict> Perform(const ElasticPolicy::Action& action);

  // Waits for the ranks to finish, one process to fail, or a stop signal.
  Verdict Watch();
  // Ends every process, politely at first.
  void Stop(const Verdict& verdict);

  // Looks after the processes until `done` or `timeout`, and returns `done`.
  bool Await(absl::FunctionRef<bool()> done,
             absl::Duration timeout = absl::InfiniteDuration());
  void Poll(absl::Duration timeout);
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

  JobFacts facts_;
  ReservedPort master_port_;
  Layout layout_{options_, relay_};
  Cluster& cluster_ = layout_.cluster();
  int most_ranks_ = 0;

  CoordinatorKeeper coordinator_{relay_, *this};
  Ranks ranks_{relay_, options_.timestamps};
  std::optional<Discovery> discovery_;
  std::optional<ElasticPolicy> policy_;  // Until the job begins to end.
  bool grouped_ = false;
  bool lost_ranks_ = false;

  // Counts only time in which the job was meant to run and this process did.
  absl::Time now_;
  absl::Time last_poll_ = absl::Now();
  bool suspended_ = false;

  int stop_signal_ = 0;  // The first that the user sent.
  absl::Time stop_signal_time_;
  bool impatient_ = false;  // A second Ctrl-C cuts the grace period short.
};

int Job::Run(VerdictListener listener) {
  std::optional<Verdict> early = Start();
  if (!early && policy_) early = Steer(*policy_);
  policy_.reset();
  discovery_.reset();
  Verdict verdict = early ? *std::move(early) : Watch();

  // Whatever ends from here on ends because it is told to, and is not blamed.
  const bool interrupted = verdict.exit_code == 0 && stop_signal_ != 0;
  Stop(verdict);
  if (interrupted) verdict = Interrupted(stop_signal_, ranks_.endings());
  if (verdict.ranks_can_save) AddLastWords(ranks_.endings(), verdict);
  listener(verdict);

  // A slow reader gets all the output, unless the user has asked to stop.
  Await([&] { return cluster_.flushed() || stop_signal_ != 0; });
  Await([&] { return cluster_.flushed(); }, kMoment);
  const bool failed = verdict.exit_code != 0 &&
                      verdict.exit_code != kExitBadInput && !verdict.requested;
  if ((failed || lost_ranks_) && report_.Written()) {
    relay_.Say("the ranks' last operations are in " + report_.path());
  } else {
    report_.Discard();
  }

  relay_.Finish(verdict.message);
  Await([&] { return relay_.finished() || stop_signal_ != 0; });
  if (!Await([&] { return relay_.finished(); },
             options_.grace_period + kMoment)) {
    _exit(verdict.exit_code != 0 ? verdict.exit_code : 128 + stop_signal_);
  }
  return verdict.exit_code;
}

std::optional<Verdict> Job::Start() {
  if (!options_.ignored.empty()) {
    relay_.Say("ignoring what means nothing here: " +
               absl::StrJoin(options_.ignored, ", "));
  }
  absl::StatusOr<std::optional<std::string>> token = DrawToken();
  if (!token.ok()) return Failure(token.status());
  facts_.token = *std::move(token);
  facts_.id = absl::StrCat(absl::GetCurrentTimeNanos(), "-", getpid());
  if (absl::Status status = layout_.FindCores(); !status.ok())
    return Failure(status);

  const bool listed = options_.discovery_script || !options_.hosts.empty();
  if (listed) {
    if (auto verdict = AwaitSlots()) return verdict;
  }
  if (stop_signal_ != 0) return std::nullopt;
  const Sizes sizes = ChooseSizes(options_, listed && options_.elastic()
                                                ? std::optional(layout_.slots())
                                                : std::nullopt);
  layout_.Fix(sizes);
  facts_.size = sizes.nominal;
  most_ranks_ = sizes.max;
  // Before any wait, in which a host could be lost.
  const std::set<int> slots = layout_.Choose(sizes.first);

  if (!options_.node || options_.node->starts_coordinator) {
    if (auto verdict = StartCoordinator(sizes)) return verdict;
  }
  if (options_.node) {
    if (auto verdict = AwaitCoordinator(*options_.node)) return verdict;
    layout_.FindNodeInterface();
  }
  if (stop_signal_ != 0) return std::nullopt;
  if (auto verdict = ChooseMaster()) return verdict;
  for (const int slot : slots) {
    if (auto verdict = StartRank(slot, 0)) return verdict;
  }
  if (options_.elastic()) {
    policy_.emplace(
        ElasticPolicy::Limits{sizes.min, sizes.max, options_.max_restarts,
                              options_.elastic_timeout},
        sizes.first);
  }
  return std::nullopt;
}

std::optional<Verdict> Job::AwaitSlots() {
  if (options_.discovery_script) {
    Discovery& discovery = discovery_.emplace(*options_.discovery_script,
                                              options_.slots_per_host, relay_);
    discovery.Tick(now_);
    Await([&] {
      return discovery.hosts() || !discovery.status().ok() || stop_signal_ != 0;
    });
    if (!discovery.status().ok() && stop_signal_ == 0)
      return Failure(discovery.status(), kExitBadInput);
  } else {
    layout_.List(options_.hosts);
  }
  if (layout_.spans_hosts()) RaiseFileLimit();
  Await([&] {
    return cluster_.settled() || cluster_.failure() || stop_signal_ != 0;
  });
  if (stop_signal_ != 0) return std::nullopt;
  if (cluster_.failure()) return Verdict{kExitFailure, *cluster_.failure()};
  const int needed = ChooseSizes(options_, layout_.slots()).min;
  if (layout_.slots() >= needed) return std::nullopt;
  if (!options_.elastic())
    return Verdict{kExitFailure, "a host was lost before its ranks started"};
  relay_.Say(absl::StrCat("waiting for slots: the job needs ", needed,
                          ", and has ", layout_.slots()));
  if (Await([&] { return layout_.slots() >= needed || stop_signal_ != 0; },
            options_.elastic_timeout)) {
    return std::nullopt;
  }
  return TooFewRanks(layout_.slots(), needed, options_.elastic_timeout);
}

std::optional<Verdict> Job::StartCoordinator(const Sizes& sizes) {
  // Hosts may each reach this one at another of its addresses.
  coordinator::Address listen;
  if (options_.node) listen = options_.node->coordinator;
  if (!listen.IsLoopback()) listen.host = "0.0.0.0";
  coordinator_.Start(
      {.command = CoordinatorCommand(options_, facts_.token, report_.path()),
       .size = sizes.first,
       .min_size = options_.elastic() ? std::optional(sizes.min) : std::nullopt,
       .listen =
           options_.node || layout_.spans_hosts() ? listen.ToString() : "",
       .patience = absl::Seconds(options_.heartbeat_seconds)},
      now_);
  Await([&] {
    return !coordinator_.address().empty() || coordinator_.failure() ||
           stop_signal_ != 0;
  });
  if (stop_signal_ != 0) return std::nullopt;
  if (coordinator_.failure()) return coordinator_.failure();
  const absl::StatusOr<coordinator::Address> address =
      coordinator::Address::Parse(coordinator_.address());
  if (!address.ok()) return Failure(address.status());
  facts_.coordinator = *address;
  return std::nullopt;
}

// Nodes start in any order, and their names may resolve only minutes later.
std::optional<Verdict> Job::AwaitCoordinator(const Node& node) {
  facts_.coordinator = node.coordinator;
  grouped_ = !node.starts_coordinator;  // No notice would tell of it.
  const absl::Time start = absl::Now();
  bool said = false;
  while (stop_signal_ == 0) {
    const absl::Status status =
        network::Knock(node.coordinator.host, node.coordinator.port, kMoment);
    if (status.ok()) break;
    const absl::Duration waited = absl::Now() - start;
    const std::string what =
        absl::StrCat("the coordinator at ", node.coordinator.ToString());
    if (waited > options_.start_timeout) {
      return Verdict{
          kExitPeerFailed,
          absl::StrCat(what, " did not answer within ",
                       absl::FormatDuration(options_.start_timeout), ": ",
                       status.message(), "; node 0 may have ended already")};
    }
    if (waited > 2 * kMoment && !std::exchange(said, true)) {
      relay_.Say(absl::StrCat("waiting for ", what, ": ", status.message()));
    }
    Poll(std::clamp(waited / 10, kTick / 4, kMoment));
  }
  return std::nullopt;
}

std::optional<Verdict> Job::ChooseMaster() {
  if (!options_.torchrun_variables) return std::nullopt;
  if (options_.node) {
    facts_.master = options_.node->master;
  } else if (layout_.spans_hosts()) {
    const Cluster::Site& site = layout_.first_site();
    facts_.master = {site.interface.address, site.facts.free_port};
  } else {
    absl::StatusOr<ReservedPort> port = ReservePort();
    if (!port.ok()) return Failure(port.status());
    master_port_ = *std::move(port);
    facts_.master = {"127.0.0.1", master_port_.number};
  }
  return std::nullopt;
}

std::optional<Verdict> Job::StartRank(int slot, int incarnation) {
  absl::StatusOr<RankLogs> logs = RankLogs();
  if (options_.log_folder) {
    logs = OpenRankLogs(*options_.log_folder, slot, facts_.size, incarnation);
    if (!logs.ok()) return Failure(logs.status(), kExitBadInput);
  }
  absl::StatusOr<Process> process = layout_.Start(
      slot,
      RankCommand(options_, facts_, slot, incarnation, layout_.PlaceOf(slot)));
  if (!process.ok()) return CannotStart(process.status());
  ranks_.Add(slot, incarnation, *std::move(process), *std::move(logs));
  coordinator_.RankStarted(slot);
  return std::nullopt;
}

std::optional<Verdict> Job::Steer(ElasticPolicy& policy) {
  while (stop_signal_ == 0 &&
         std::ranges::none_of(ranks_.endings(), &Ending::saved)) {
    ranks_.ForgetEndings();  // The policy has them.
    if (coordinator_.failure()) return coordinator_.failure();
    policy.SetSlots(layout_.Choose(most_ranks_));
    if (!suspended_) {
      for (const ElasticPolicy::Action& action : policy.Decide(now_)) {
        if (auto verdict = Perform(action)) return verdict;
      }
    }
    if (policy.verdict()) return policy.verdict();
    Poll(kTick);
    lost_ranks_ = policy.lost_ranks();
  }
  return std::nullopt;
}

std::optional<Verdict> Job::Perform(const ElasticPolicy::Action& action) {
  if (!action.line.empty()) relay_.Say(action.line);
  std::optional<Verdict> verdict;
  switch (action.kind) {
    case ElasticPolicy::Action::Kind::kStart:
      verdict = StartRank(action.slot, action.incarnation);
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
  const auto over = [&] { return ranks_.AllEnded() || stop_signal_ != 0; };
  std::optional<Ending> culprit;
  const auto find_culprit = [&] {
    culprit = FindCulprit(ranks_.endings());
    return culprit || coordinator_.failure();
  };
  Await([&] { return find_culprit() || over(); });
  const absl::Time noticed = absl::Now();
  // A failing rank leaves the job before it exits, so its peers may end first.
  // Stopping it now would lose its exit code, and perhaps its last words.
  const auto unexplained = [&] { return !culprit || culprit->blames_peer(); };
  Await(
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
    Await(over, options_.grace_period);
    return Interrupted(SIGTERM, ranks_.endings());
  }
  if (grouped_) Await(over, noticed + kSurvivorsTime - absl::Now());
  Verdict verdict = Blame(*culprit);
  if (culprit->frozen) AddPeersCause(ranks_.endings(), verdict);
  return verdict;
}

void Job::Stop(const Verdict& verdict) {
  const auto ranks_gone = [&] {
    std::set<pid_t> spared = cluster_.groups();
    spared.insert(coordinator_.pid());
    return impatient_ || (cluster_.idle() && DescendantGroups(spared).empty());
  };
  // A rank's helper, such as tee, may still be writing.
  if (verdict.exit_code == 0 && stop_signal_ == 0) Await(ranks_gone, kMoment);
  // The coordinator goes last: ranks may need it to save their work.
  SignalRanks(stop_signal_ != 0 ? stop_signal_ : SIGTERM, {coordinator_.pid()});
  HandleSignal(SIGCONT);
  Await(ranks_gone, options_.grace_period);
  ranks_.Listen();
  if ((stop_signal_ == SIGTERM || verdict.ranks_can_save) &&
      ranks_.saves_on_stop()) {
    Await(ranks_gone, options_.saving_period - options_.grace_period);
    ranks_.Listen();  // A wrapper script may have ended before its program.
  }
  coordinator_.Release();
  SignalRanks(SIGKILL, {coordinator_.pid()});
  Await([&] { return cluster_.idle(); }, kMoment);
  cluster_.Close();
  SignalDescendants(SIGTERM, cluster_.groups());
  Await([&] { return DescendantGroups().empty(); },
        impatient_ ? kMoment : kReportTime);
  KillDescendants();
}

bool Job::Await(absl::FunctionRef<bool()> done, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (!done()) {
    const absl::Duration left = deadline - absl::Now();
    if (left <= absl::ZeroDuration()) return false;
    Poll(std::min(left, kTick));
  }
  return true;
}

void Job::Poll(absl::Duration timeout) {
  std::vector<pollfd> polled = {{.fd = signals_, .events = POLLIN}};
  const auto add = [&](const std::vector<pollfd>& more) {
    if (!suspended_) polled.insert(polled.end(), more.begin(), more.end());
  };
  add(coordinator_.awaited());
  if (discovery_) add(discovery_->awaited());
  for (const pollfd& one : cluster_.awaited()) polled.push_back(one);
  const timespec wait = absl::ToTimespec(timeout);
  ppoll(polled.data(), polled.size(), &wait, nullptr);

  // A longer gap means that this process was stopped, as by a batch system.
  const absl::Time before = std::exchange(last_poll_, absl::Now());
  if (!suspended_) {
    now_ += std::clamp(last_poll_ - before, absl::ZeroDuration(), kMoment);
  }
  signalfd_siginfo info = {};
  while (read(signals_, &info, sizeof(info)) > 0) {
    HandleSignal(static_cast<int>(info.ssi_signo));
  }
  if (!suspended_) coordinator_.Tick(now_);
  if (discovery_ && discovery_->hosts()) layout_.List(*discovery_->hosts());
  // Also while the job is suspended, or the agents would give it up.
  for (const RemoteStatus& one : cluster_.Tick(now_))
    ObserveRank(one.id, one.status, one.fate);
  if (suspended_) return;
  if (discovery_) discovery_->Tick(now_);
  ranks_.KillFrozen(now_,
                    absl::Seconds(options_.heartbeat_seconds) + kDiagnosisTime);
}

void Job::HandleSignal(int number) {
  if (number == GuardDiedSignal()) {
    KillDescendants();
    report_.Discard();
    _exit(128 + SIGKILL);
  }
  switch (number) {
    case SIGCHLD:
      Reap();
      break;
    case SIGTSTP:
    case SIGCONT:
      suspended_ = number == SIGTSTP;
      SignalRanks(suspended_ ? SIGSTOP : SIGCONT);
      break;
    case SIGUSR1:
    case SIGUSR2:
      SignalRanks(number,
                  {coordinator_.pid(), discovery_ ? discovery_->pid() : 0});
      break;
    default:
      if (stop_signal_ == 0) {
        stop_signal_ = number;
        stop_signal_time_ = absl::Now();
      }
      // Tools such as timeout deliver one signal twice in a row.
      impatient_ |=
          number == SIGINT && absl::Now() - stop_signal_time_ > kMoment / 4;
  }
}

void Job::Reap() {
  // What the coordinator has said by now came before these endings.
  if (!suspended_) coordinator_.Tick(now_);
  int status = 0;
  pid_t pid = 0;
  while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
    coordinator_.Observe(pid, status, now_);
    if (discovery_) discovery_->Observe(pid, status, now_);
    ObserveRank(pid, status);
  }
}

void Job::ObserveRank(pid_t pid, int status, const std::string& fate) {
  const auto gone = ranks_.Observe(pid, status, now_, fate);
  if (!gone) return;
  coordinator_.RankEnded(gone->slot, gone->incarnation, gone->ending);
  if (policy_ && stop_signal_ == 0 && !gone->ending.saved()) {
    policy_->Ended(gone->slot, gone->ending, now_);
  }
}

void Job::SignalRanks(int number, std::set<pid_t> spared) {
  spared.merge(cluster_.groups());
  SignalDescendants(number, spared);
  cluster_.Signal(number);
}

void Job::OnGroup(int size) {
  grouped_ = true;
  if (policy_) policy_->Grouped(size);
}

void Job::OnEvict(int slot, int incarnation, const std::string& why) {
  if (options_.elastic()) ranks_.Evict(slot, incarnation, why);
}

void Job::OnCoordinatorLost() {
  if (policy_) policy_->CoordinatorLost();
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
