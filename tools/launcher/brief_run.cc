#include "tools/launcher/brief_run.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "runtime/launch_contract.h"
#include "tools/launcher/process.h"

namespace halay::launcher {
namespace {

constexpr absl::Duration kTimeout = absl::Seconds(30);
constexpr size_t kMaxBytes = size_t{1} << 20;

void ReadSome(UniqueFd& pipe, std::string& text) {
  std::array<char, 4096> buffer;
  const ssize_t size = read(pipe.get(), buffer.data(), buffer.size());
  if (size == 0 || text.size() > kMaxBytes) pipe = UniqueFd();
  if (size > 0) text.append(buffer.data(), size);
}

}  // namespace

absl::StatusOr<BriefRun> RunBriefly(const std::vector<std::string>& arguments) {
  // Under srun or the like, only rank 0 of Halay's programs would answer.
  absl::StatusOr<Process> process =
      Spawn({.arguments = arguments,
             .environment = {{kRankVariable, "0"},
                             {kSizeVariable, "1"},
                             {kLocalRankVariable, "0"},
                             {kLocalSizeVariable, "1"}}});
  if (!process.ok()) return process.status();
  std::string out;
  std::string err;
  Ending ending;
  bool ended = false;
  const absl::Time deadline = absl::Now() + kTimeout;
  while (!ended || process->out.valid() || process->err.valid()) {
    // A driver that hangs can make a process that cannot even be killed.
    if (absl::Now() > deadline) {
      return absl::DeadlineExceededError(
          absl::StrCat(arguments.front(), " did not end within ",
                       absl::FormatDuration(kTimeout)));
    }
    std::array<pollfd, 2> polled = {
        {{.fd = process->out.get(), .events = POLLIN},
         {.fd = process->err.get(), .events = POLLIN}}};
    poll(polled.data(), polled.size(), /*timeout=*/10);
    ReadSome(process->out, out);
    ReadSome(process->err, err);
    ended = ended || waitpid(process->pid, &ending.status, WNOHANG) != 0;
  }
  const std::string_view said =
      absl::StripAsciiWhitespace(err.empty() ? out : err);
  ending.cause = said.substr(said.rfind('\n') + 1);
  return BriefRun{std::move(out), std::move(ending)};
}

absl::StatusOr<std::string> AnswerOf(
    const std::vector<std::string>& arguments) {
  absl::StatusOr<BriefRun> run = RunBriefly(arguments);
  if (!run.ok()) return run.status();
  if (!run->ending.failed()) return std::move(run->out);
  return absl::UnknownError(
      absl::StrCat(arguments.front(), " ", Fate(run->ending)));
}

}  // namespace halay::launcher
