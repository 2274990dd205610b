// The command line of `halay run`.

#ifndef HALAY_TOOLS_LAUNCHER_RUN_OPTIONS_H_
#define HALAY_TOOLS_LAUNCHER_RUN_OPTIONS_H_

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace halay::launcher {

struct RunOptions {
  bool elastic() const { return min_ranks || max_ranks || discovery_script; }

  bool help = false;  // If set, the rest is meaningless.
  std::optional<int> ranks;
  bool bind = true;
  bool torchrun_variables = true;  // Never in an elastic job.
  absl::Duration grace_period = absl::Seconds(5);
  // Replaces it after a SIGTERM, for ranks that save their work. SageMaker
  // kills the launcher itself after 120 s.
  absl::Duration saving_period = absl::Seconds(115);
  int heartbeat_seconds = 30;
  std::map<std::string, std::string> coordinator_flags;  // It judges them.
  std::optional<std::string> timeline;                   // An absolute path.
  std::optional<std::string> failure_report;             // An absolute path.

  std::optional<int> min_ranks;
  std::optional<int> max_ranks;
  std::optional<std::string> discovery_script;
  int slots_per_host = 1;
  int max_restarts = 10;
  absl::Duration elastic_timeout = absl::Seconds(600);

  std::vector<std::string> command;  // PROGRAM ARGS...
};

inline constexpr std::string_view kRunUsage =
    R"(Usage: halay run -np N [OPTIONS] PROGRAM [ARGS...]

Starts a coordinator and N copies of PROGRAM on this host. Everything after
PROGRAM is passed to it untouched.

Options (- and _ are the same):
  -np N                        The number of ranks
  --fusion_threshold BYTES     The largest bucket that the coordinator fuses
  --grace_period SECONDS       The time between SIGTERM and SIGKILL (default 5,
                               or 115 for ranks that write a checkpoint)
  --no_bind                    Do not bind ranks to cores
  --no_torchrun_env            Do not set RANK, WORLD_SIZE, MASTER_PORT and so on
  --timeline FILE              Write a Perfetto trace of all ranks
  -h, --help                   Print this help

Diagnosis:
  --heartbeat_timeout SECONDS  Give up a silent process (default 30, at least 3)
  --stall_warning SECONDS      Name a rank that keeps others waiting (default
                               30; 0 never)
  --stall_timeout SECONDS      Fail after such a wait (default 0, never)
  --failure_report FILE        Where the ranks' last operations go on failure
                               (default: a new file in $TMPDIR)
  --metrics HOST:PORT          Where Prometheus metrics are served (default:
                               a free port on 127.0.0.1)

Elastic jobs go on when a rank is lost. Any of the first three makes one:
  --min-np A                   The fewest ranks that train (default N)
  --max-np B                   The most ranks (default N, or no limit with a
                               script)
  --host-discovery-script FILE Prints HOST[:SLOTS] lines; run once a second
  --slots-per-host N           For a line without SLOTS (default 1)
  --max_restarts K             How many ranks are replaced in all (default 10)
  --elastic-timeout SECONDS    The longest wait below A ranks (default 600)
)";

// Parses the words after `halay run`.
absl::StatusOr<RunOptions> ParseRunOptions(std::span<const std::string> words);

// A job's numbers of ranks, with the defaults filled in.
struct Sizes {
  bool operator==(const Sizes&) const = default;

  int nominal = 0;  // -np, which fixes the global batch.
  int min = 0;
  int max = 0;
  int first = 0;  // How many it starts with.
};

// `slots` is the discovery script's answer, if there is a script.
Sizes ChooseSizes(const RunOptions& options, std::optional<int> slots);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_RUN_OPTIONS_H_
