// The `halay` command.

#include <algorithm>
#include <array>
#include <iomanip>
#include <iostream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/launch_contract.h"
#include "tools/launcher/build_report.h"
#include "tools/launcher/doctor.h"
#include "tools/launcher/guard.h"
#include "tools/launcher/hosts/agent.h"
#include "tools/launcher/job.h"
#include "tools/launcher/kubernetes/command.h"
#include "tools/launcher/process.h"
#include "tools/launcher/run_options.h"
#include "tools/launcher/sagemaker/entry.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {
namespace {

constexpr std::string_view kVersion = "halay " HALAY_VERSION "\n";

int Print(std::string_view text) {
  std::cout << text;
  return 0;
}

int Run(std::span<const std::string> words) {
  const absl::StatusOr<RunOptions> options = ParseRunOptions(words);
  if (!options.ok()) {
    std::cerr << "halay run: " << options.status().message()
              << " (see halay run --help)\n";
    return kExitBadInput;
  }
  switch (options->request) {
    case RunOptions::Request::kHelp:
      return Print(kRunUsage);
    case RunOptions::Request::kVersion:
      return Print(kVersion);
    case RunOptions::Request::kBuild:
      return Print(BuildReport());
    case RunOptions::Request::kJob:
      break;
  }
  return RunJob(*options, [](const Verdict&) {});
}

// A program of its own, so that the launcher need not link gRPC.
int Status(std::span<const std::string> words) {
  std::vector<std::string> arguments = {PreferSibling("halay-status")};
  arguments.insert(arguments.end(), words.begin(), words.end());
  const Verdict verdict = CannotStart(Become(arguments));
  std::cerr << "halay: " << verdict.message << '\n';
  return verdict.exit_code;
}

int Agent(std::span<const std::string> words) {
  if (words.empty()) return RunGuarded(RunAgent, [] {});
  std::cout << "halay agent is what halay run and halay doctor start on other "
               "hosts.\n";
  return words.front() == "-h" || words.front() == "--help" ? 0 : kExitBadInput;
}

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  int (*main)(std::span<const std::string> words);
};

constexpr std::array kSubcommands = {
    Subcommand{"run", "Start a program on N ranks", Run},
    Subcommand{"status", "Show what the ranks of a live job are doing", Status},
    Subcommand{"doctor", "Check hosts, and the network between them",
               RunDoctor},
    Subcommand{"k8s", "Print the Kubernetes objects of a job",
               kubernetes::PrintManifests},
    Subcommand{"sagemaker", "Run as the train entry of a SageMaker container",
               sagemaker::RunEntry},
};

void PrintUsage(std::ostream& out) {
  out << "Usage: halay COMMAND [ARGS...]\n"
         "       halay --help | --version\n\n"
         "Commands (each takes --help):\n";
  for (const Subcommand& command : kSubcommands) {
    out << "  " << std::left << std::setw(11) << command.name << command.summary
        << '\n';
  }
  out << "\nThe training tasks are halay-worker's (see halay-worker --help):\n"
         "  halay run -np 2 halay-worker classify ...\n";
}

// People take the worker's tasks for commands of this program.
bool IsWorkerTask(std::string_view word) {
  constexpr auto kTasks =
      std::to_array<std::string_view>({"classify", "predict", "prepare",
                                       "pretrain", "squad", "export", "fetch"});
  return std::ranges::find(kTasks, word) != kTasks.end();
}

int Main(std::span<const std::string> words) {
  if (words.empty()) {
    PrintUsage(std::cerr);
    return kExitBadInput;
  }
  const std::string& first = words.front();
  if (first == "-h" || first == "--help" || first == "help") {
    PrintUsage(std::cout);
    return 0;
  }
  if (first == "--version") return Print(kVersion);
  if (first == "agent") return Agent(words.subspan(1));
  for (const Subcommand& command : kSubcommands) {
    if (command.name == first) return command.main(words.subspan(1));
  }
  std::cerr << "halay: unknown command '" << first << "'";
  if (IsWorkerTask(first)) {
    std::cerr << "; did you mean halay-worker " << first << "?\n";
  } else if (first == "-np") {
    std::cerr << "; did you mean halay run -np?\n";
  } else {
    std::cerr << " (see halay --help)\n";
  }
  return kExitBadInput;
}

}  // namespace
}  // namespace halay::launcher

int main(int argc, char** argv) {
  return halay::launcher::Main(std::vector<std::string>(argv + 1, argv + argc));
}
