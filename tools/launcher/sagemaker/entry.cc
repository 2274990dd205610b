#include "tools/launcher/sagemaker/entry.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "runtime/launch_contract.h"
#include "runtime/variables.h"
#include "tools/launcher/brief_run.h"
#include "tools/launcher/job.h"
#include "tools/launcher/run_options.h"
#include "tools/launcher/sagemaker/mirror.h"
#include "tools/launcher/sagemaker/plan.h"
#include "tools/launcher/sagemaker/platform.h"
#include "tools/launcher/setting.h"

namespace halay::launcher::sagemaker {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kUsage =
    R"(Usage: halay sagemaker [train] [--NAME VALUE...]

Runs this host's ranks of a SageMaker training job. It reads the hosts, the
channels and the hyperparameters from /opt/ml, or from $HALAY_SAGEMAKER_ROOT.
Flags override hyperparameters of the same name. All go to halay-worker, but:

  --task NAME              classify (the default), pretrain or squad
  --do_train, --do_eval    false leaves that part out
  --model_dir DIR          Default: $SM_MODEL_DIR, else /opt/ml/model
  --output_data_dir DIR    Default: $SM_OUTPUT_DATA_DIR, else /opt/ml/output/data
  --nproc_per_node K       Default: $SM_NUM_GPUS, else one rank for each GPU
  --start_timeout, --heartbeat_timeout, --stall_warning, --stall_timeout
                           As for halay run

A job of several hosts needs HALAY_TOKEN in its environment.
)";

// SageMaker shows the cause of the first host that fails. That should be the
// one at fault, whose launcher takes a moment to end.
constexpr absl::Duration kCulpritsLead = absl::Seconds(5);

void Say(std::string_view line) { std::cerr << "halay: " << line << '\n'; }

void SayAll(const std::vector<std::string>& lines) {
  for (const std::string& line : lines) Say(line);
}

absl::Status WriteFile(const fs::path& file, std::string_view text) {
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  std::ofstream out(file);
  if (out << text << '\n' << std::flush) return absl::OkStatus();
  return Refuse("cannot write ", file.string());
}

void WriteFailure(const fs::path& file, std::string_view cause) {
  const absl::Status status = WriteFile(file, cause);
  if (!status.ok()) Say(status.message());
}

// Every host finds a mistake by itself, rather than waiting for a peer that has
// found it and gone.
absl::Status CheckFlags(std::vector<std::string> command, int ranks) {
  command.insert(command.end(), {"--check_flags", "--dry_run",
                                 absl::StrCat("--dry_run_ranks=", ranks)});
  const absl::StatusOr<BriefRun> run = RunBriefly(command);
  // The job itself will meet and name any other trouble.
  if (!run.ok() || run->ending.code() != kExitBadInput) return absl::OkStatus();
  std::string_view cause = run->ending.cause;
  if (!absl::ConsumePrefix(&cause, "halay-worker: ")) return absl::OkStatus();
  return Refuse(cause);
}

absl::StatusOr<RunOptions> Prepare(const Plan& plan) {
  std::vector<std::string> words = plan.options;
  words.insert(words.end(), plan.command.begin(), plan.command.end());
  absl::StatusOr<RunOptions> options = ParseRunOptions(words);
  if (!options.ok()) return options;
  absl::Status status;
  if (!plan.config.empty()) status = WriteFile(plan.config_file, plan.config);
  if (status.ok())
    status = CheckFlags(plan.command, options->ranks.value_or(1));
  if (!status.ok()) return status;
  return options;
}

// An error means that the job was not started.
absl::StatusOr<int> Train(const fs::path& root, const fs::path& failure,
                          std::span<const std::string> words) {
  absl::StatusOr<Platform> platform = ReadPlatform(root);
  if (!platform.ok()) return platform.status();
  absl::Status status = Override(words, platform->hyperparameters);
  if (!status.ok()) return status;
  const absl::StatusOr<Plan> plan = MakePlan(*platform);
  if (!plan.ok()) return plan.status();
  SayAll(plan->remarks);
  Say(absl::StrCat(platform->host(), " runs ",
                   absl::StrJoin(plan->command, " ")));
  const absl::StatusOr<RunOptions> options = Prepare(*plan);
  if (!options.ok()) return options.status();

  if (plan->checkpoints == root / "checkpoints")
    SayAll(SetAsideHalfUploads(root / "checkpoints"));
  const bool keeps = platform->index == 0 && plan->checkpoints;
  const fs::path kept = plan->checkpoints.value_or("") / "reports";
  if (keeps)
    SayAll(CopyReports(kept, plan->results, fs::copy_options::skip_existing));
  const int code = RunJob(*options, [&](const Verdict& verdict) {
    if (verdict.exit_code != 0 && !verdict.requested)
      WriteFailure(failure, platform->host() + ": " + verdict.message);
  });
  if (keeps)
    SayAll(
        CopyReports(plan->results, kept, fs::copy_options::overwrite_existing));
  if (code == kExitPeerFailed) absl::SleepFor(kCulpritsLead);
  return code;
}

}  // namespace

int RunEntry(std::span<const std::string> words) {
  if (!words.empty() && words.front() == "train") words = words.subspan(1);
  if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") >
      0) {
    std::cout << kUsage;
    return 0;
  }
  const std::string_view given = Variable("HALAY_SAGEMAKER_ROOT");
  std::error_code error;
  const fs::path root = fs::absolute(given.empty() ? "/opt/ml" : given, error);
  if (!fs::is_directory(root, error)) {
    Say(root.string() +
        " is missing, so this is no SageMaker container; "
        "elsewhere use halay run");
    return kExitBadInput;
  }
  const fs::path failure = root / "output" / "failure";
  fs::remove(failure, error);
  const absl::StatusOr<int> code = Train(root, failure, words);
  if (code.ok()) return *code;
  Say(code.status().message());
  WriteFailure(failure, code.status().message());
  return kExitBadInput;
}

}  // namespace halay::launcher::sagemaker
