// What `halay run` is asked for: by its command line, its config file and the
// environment.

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
#include "coordinator/address.h"
#include "tools/launcher/host_list.h"
#include "tools/launcher/hosts/ssh_options.h"

namespace halay::launcher {

// This host's part in a job whose other hosts have launchers of their own.
struct Node {
  int count = 1;
  int index = 0;
  int ranks = 1;  // On each.
  coordinator::Address coordinator;
  coordinator::Address master;  // Of PyTorch's store.
  bool starts_coordinator = false;
};

struct RunOptions {
  enum class Request { kJob, kHelp, kVersion, kBuild };

  bool elastic() const { return min_ranks || max_ranks || discovery_script; }

  Request request = Request::kJob;  // Otherwise the rest is meaningless.
  std::optional<int> ranks;
  bool bind = true;
  bool horovod = false;
  bool torchrun_variables = true;
  std::map<std::string, std::string> environment;  // For every rank.
  bool timestamps = false;
  std::optional<std::string> log_folder;
  absl::Duration grace_period = absl::Seconds(5);
  // Replaces it after a SIGTERM, for ranks that save their work. SageMaker
  // kills the launcher itself after 120 s.
  absl::Duration saving_period = absl::Seconds(115);
  absl::Duration start_timeout = absl::Minutes(10);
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

  std::vector<HostSlots>
      hosts;  // Of -H or --hostfile, as far as they are used.
  SshOptions ssh;
  std::vector<std::string> interfaces;  // If not empty, no others are used.
  std::optional<Node> node;

  std::vector<std::string> command;  // PROGRAM ARGS...
  std::vector<std::string> ignored;  // Settings that mean nothing here.
};

inline constexpr std::string_view kRunUsage =
    R"(Usage: halay run -np N [OPTIONS] PROGRAM [ARGS...]

Starts a coordinator and N copies of PROGRAM. Everything after PROGRAM is
passed to it untouched.

Options (- and _ are the same):
  -np N                        The number of ranks
  -x NAME[=VALUE]              Give every rank this variable
  --start_timeout SECONDS      How long a rank waits for the others to join
                               (default 600)
  --fusion_threshold BYTES     The largest bucket that the coordinator fuses
  --grace_period SECONDS       The time between SIGTERM and SIGKILL (default 5,
                               or 115 for ranks that write a checkpoint)
  --no_bind                    Do not bind ranks to cores
  --no_torchrun_env            Do not set RANK, LOCAL_RANK, MASTER_PORT and so on
  --output_filename FOLDER     Copy output to FOLDER/rank.N/stdout and stderr
  -prefix-timestamp            Begin each rank's lines with the time
  --timeline FILE              Write a Perfetto trace of all ranks
  -cb, --check_build           Print what Halay was built with
  -v, --version                Print the version
  -h, --help                   Print this help

Several hosts, over SSH:
  -H HOST:SLOTS,...            The hosts, which ranks fill in order
  --hostfile FILE              The same, as lines of HOST slots=SLOTS
  -p PORT, -i FILE             ssh's port and identity file
  --network_interface NAME     Use this one (default: what the peers reach)

Several hosts, with this command on each and one HALAY_TOKEN for all:
  --nnodes N, --node_rank R    How many there are, and which this is, from 0
  --nproc_per_node K           Ranks on each: a number, gpu or auto
  --coordinator HOST:PORT      Where node 0 starts the coordinator
  --external_coordinator       It runs there already, and no node starts it
  --master_addr HOST           Node 0, for PyTorch (default: the coordinator's)
  --master_port PORT           Likewise (default 29500)

From Horovod:
  --horovod                    Make `import horovod.torch` give Halay
  --config_file FILE           Read horovodrun's YAML settings
  All of horovodrun's flags and HOROVOD_ variables are taken. Those that mean
  nothing here are named and ignored.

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

// Parses words that hold only the options for reaching hosts.
absl::StatusOr<RunOptions> ParseHostOptions(std::span<const std::string> words);

// A job's numbers of ranks, with the defaults filled in.
struct Sizes {
  bool operator==(const Sizes&) const = default;

  int nominal = 0;  // -np, which fixes the global batch.
  int min = 0;
  int max = 0;
  int first = 0;  // How many it starts with.
};

// `slots` are those of an elastic job's hosts, if it has a list or a script.
Sizes ChooseSizes(const RunOptions& options, std::optional<int> slots);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_RUN_OPTIONS_H_
