#include "tools/launcher/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>
#include <vector>

#include "tools/launcher/guard.h"
#include "tools/launcher/process_tree.h"

namespace halay::launcher {
namespace {

// For the coordinator to name a silent rank, before the launcher kills it.
constexpr absl::Duration kDiagnosisTime = absl::Seconds(5);
// For the coordinator to write its report after a SIGTERM.
constexpr absl::Duration kReportTime = absl::Seconds(5);

}  // namespace

const Discovery& Supervisor::StartDiscovery(const std::string& script) {
  Discovery& discovery =
      discovery_.emplace(script, options_.slots_per_host, relay_);
  discovery.Tick(now_);
  return discovery;
}

void Supervisor::StartPolicy(const Sizes& sizes) {
  policy_.emplace(
      ElasticPolicy::Limits{sizes.min, sizes.max, options_.max_restarts,
                            options_.elastic_timeout},
      sizes.first);
}

void Supervisor::StopAdapting() {
  policy_.reset();
  discovery_.reset();
}

void Supervisor::Stop(const Verdict& verdict) {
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

bool Supervisor::Await(absl::FunctionRef<bool()> done, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (!done()) {
    const absl::Duration left = deadline - absl::Now();
    if (left <= absl::ZeroDuration()) return false;
    Poll(std::min(left, kTick));
  }
  return true;
}

void Supervisor::Poll(absl::Duration timeout) {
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

void Supervisor::HandleSignal(int number) {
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

void Supervisor::Reap() {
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

void Supervisor::ObserveRank(pid_t pid, int status, const std::string& fate) {
  const auto gone = ranks_.Observe(pid, status, now_, fate);
  if (!gone) return;
  coordinator_.RankEnded(gone->slot, gone->incarnation, gone->ending);
  if (policy_ && stop_signal_ == 0 && !gone->ending.saved()) {
    policy_->Ended(gone->slot, gone->ending, now_);
  }
}

void Supervisor::SignalRanks(int number, std::set<pid_t> spared) {
  spared.merge(cluster_.groups());
  SignalDescendants(number, spared);
  cluster_.Signal(number);
}

void Supervisor::OnGroup(int size) {
  grouped_ = true;
  if (policy_) policy_->Grouped(size);
}

void Supervisor::OnEvict(int slot, int incarnation, const std::string& why) {
  if (options_.elastic()) ranks_.Evict(slot, incarnation, why);
}

void Supervisor::OnCoordinatorLost() {
  if (policy_) policy_->CoordinatorLost();
}

}  // namespace halay::launcher
