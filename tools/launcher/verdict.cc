#include "tools/launcher/verdict.h"

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/launch_contract.h"
#include "tools/launcher/this_host.h"

namespace halay::launcher {
namespace {

// sigabbrev_np would need a newer C library than many clusters have.
constexpr auto kSignalNames =
    std::to_array<std::pair<int, std::string_view>>({{SIGABRT, "SIGABRT"},
                                                     {SIGBUS, "SIGBUS"},
                                                     {SIGFPE, "SIGFPE"},
                                                     {SIGHUP, "SIGHUP"},
                                                     {SIGILL, "SIGILL"},
                                                     {SIGINT, "SIGINT"},
                                                     {SIGKILL, "SIGKILL"},
                                                     {SIGPIPE, "SIGPIPE"},
                                                     {SIGQUIT, "SIGQUIT"},
                                                     {SIGSEGV, "SIGSEGV"},
                                                     {SIGTERM, "SIGTERM"}});

std::string DescribeSignal(int signal) {
  std::string_view description = strsignal(signal);
  for (const auto& [number, name] : kSignalNames) {
    if (number == signal) description = name;
  }
  return absl::StrCat("signal ", signal, " (", description, ")");
}

// A program that does not know kExitPeerFailed exits with an error when its
// peer is killed, and both may be noticed at once. The reverse is rare.
int Suspicion(const Ending& ending) {
  if (!ending.failed()) return 0;
  if (ending.blames_peer()) return 1;
  if (ending.saved()) return 2;
  return WIFSIGNALED(ending.status) ? 4 : 3;
}

}  // namespace

int Ending::code() const {
  // The coordinator would take 0 for the end of the whole job.
  if (status == 0 && !fate.empty()) return kExitFailure;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

bool Ending::killed() const {
  // A wrapper script passes its program's signal on as an exit code.
  return WIFSIGNALED(status) || !fate.empty() ||
         (code() > 128 && code() <= 128 + SIGSYS && !saved());
}

bool Ending::blames_peer() const {
  return WIFEXITED(status) && WEXITSTATUS(status) == kExitPeerFailed;
}

bool Ending::saved() const {
  return WIFEXITED(status) && WEXITSTATUS(status) == kExitStopped &&
         !cause.empty();
}

std::string Fate(const Ending& ending) {
  std::string fate = ending.fate;
  if (fate.empty()) {
    fate = WIFSIGNALED(ending.status)
               ? "was killed by " + DescribeSignal(WTERMSIG(ending.status))
               : absl::StrCat("exited with code ", ending.code());
  }
  const std::string_view cause = absl::StripAsciiWhitespace(ending.cause);
  return cause.empty() ? fate : absl::StrCat(fate, ": ", cause);
}

std::string Describe(const Ending& ending) {
  return absl::StrCat(ending.name, " on ", NameOf(ending.host), " ",
                      Fate(ending));
}

std::optional<Ending> FindCulprit(std::span<const Ending> endings) {
  const auto culprit = std::ranges::max_element(endings, {}, Suspicion);
  if (culprit == endings.end() || !culprit->failed()) return std::nullopt;
  return *culprit;
}

Verdict Blame(const Ending& culprit) {
  Verdict verdict = {culprit.code(), Describe(culprit)};
  if (!culprit.fate.empty() ||
      !absl::StripAsciiWhitespace(culprit.cause).empty()) {
    return verdict;
  }
  if (verdict.exit_code == 128 + SIGKILL) {
    verdict.message +=
        ": the usual cause is the kernel's out-of-memory killer "
        "(dmesg would show it); try fewer ranks or a smaller batch";
  } else if (verdict.exit_code == 128 + SIGPIPE) {
    verdict.message += ": whatever read its output has closed it";
  }
  return verdict;
}

Verdict CannotStart(const absl::Status& status) {
  return {absl::IsNotFound(status) ? 127 : 126, std::string(status.message())};
}

Verdict TooFewRanks(int ranks, int min_ranks, absl::Duration waited) {
  return {.exit_code = kExitFailure,
          .message = absl::StrCat(
              "the job has ", ranks, " of the ", min_ranks,
              " ranks that it needs (--min-np), and has waited ",
              absl::ToDoubleSeconds(waited), " s for more (--elastic-timeout)"),
          .ranks_can_save = true};
}

void AddPeersCause(std::span<const Ending> endings, Verdict& verdict) {
  const auto peer = std::ranges::find_if(endings, [](const Ending& ending) {
    return ending.blames_peer() && !ending.cause.empty();
  });
  if (peer == endings.end()) return;
  absl::StrAppend(&verdict.message, "; ", peer->name, " ", Fate(*peer));
}

void AddLastWords(std::span<const Ending> endings, Verdict& verdict) {
  const auto saved = std::ranges::find_if(endings, &Ending::saved);
  if (saved == endings.end()) return;
  absl::StrAppend(&verdict.message, "; ",
                  absl::StripAsciiWhitespace(saved->cause));
}

Verdict Interrupted(int signal, std::span<const Ending> endings) {
  std::string message = "stopped by " + DescribeSignal(signal);
  const auto failed = std::ranges::find_if(endings, [](const Ending& ending) {
    return ending.failed() && !ending.blames_peer() && !ending.saved() &&
           !ending.cause.empty();
  });
  const auto saved = std::ranges::find_if(endings, &Ending::saved);
  if (failed != endings.end()) {
    absl::StrAppend(&message, "; ", Blame(*failed).message);
  } else if (saved != endings.end() && signal == SIGTERM) {
    message = absl::StripAsciiWhitespace(saved->cause);
  }
  return {.exit_code = 128 + signal,
          .message = std::move(message),
          .requested = true};
}

}  // namespace halay::launcher
