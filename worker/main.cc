// halay-worker: runs one command, and turns any failure into a cause and an
// exit code.

#include <ATen/Parallel.h>
#include <c10/util/Exception.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <filesystem>
#include <iostream>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_join.h"
#include "models/hub/hub.h"
#include "models/input_error.h"
#include "runtime/launch_contract.h"
#include "runtime/session.h"
#include "runtime/torch/error.h"
#include "runtime/variables.h"
#include "worker/command_line.h"
#include "worker/commands.h"
#include "worker/deepspeed/rules.h"
#include "worker/elastic/group_options.h"
#include "worker/job.h"
#include "worker/memory.h"
#include "worker/output_dir.h"
#include "worker/stop_request.h"

namespace halay::worker {
namespace {

// Before the model is fetched, which may take minutes.
void CheckInputFiles(const Options& options, const std::string& timeline) {
  for (const std::string& file :
       {options.train_file, options.eval_file, options.input_file}) {
    if (file.empty()) continue;
    if (access(file.c_str(), R_OK) != 0) {
      throw models::InputError("cannot read " + file + ": " +
                               std::generic_category().message(errno));
    }
    if (std::error_code absent;
        std::filesystem::equivalent(file, timeline, absent)) {
      throw models::InputError(file +
                               " is an input; choose another --timeline");
    }
  }
}

// Returns whether the command is one of those. Under a launcher, rank 0 speaks
// and writes for all.
bool RunWithoutJob(const Options& options, int rank) {
  switch (options.command) {
    case Command::kFetch: {
      const std::filesystem::path folder =
          models::FetchModel(options.model_name, /*with_weights=*/true);
      if (rank == 0) std::cout << folder.string() << '\n';
      return true;
    }
    case Command::kPrepare:
      if (rank == 0) Prepare(options);
      return true;
    case Command::kExport:
      if (rank == 0) Export(options);
      return true;
    default:
      return false;
  }
}

// Halay's launcher sets OMP_NUM_THREADS, and not every other does.
int DefaultThreads(const SessionOptions& place) {
  const int threads = at::get_num_threads();
  if (place.hosted_job.empty() || IsSet("OMP_NUM_THREADS")) return threads;
  // Ranks that the launcher has bound to cores are offered fewer already.
  const int share =
      static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)) / place.local_size;
  return std::clamp(share, 1, threads);
}

void ListUnusedKeys(const Job& job, const Options& options) {
  const auto& rules = options.training.deepspeed;
  if (!rules || rules->unused_keys.empty()) return;
  job.Say(options.deepspeed_config + ": these keys have no effect here: " +
          absl::StrJoin(rules->unused_keys, ", "));
}

// `job` is the caller's, so that a failure is reported before the peers see
// this rank leave.
void Run(std::vector<std::string> arguments, std::optional<Job>& job) {
  SessionOptions place = ValueOrThrow(SessionOptions::FromEnvironment());
  auto parsed = ParseCommandLine(std::move(arguments), place.size);
  if (const auto* help = std::get_if<HelpText>(&parsed)) {
    if (place.rank == 0) std::cout << help->text;
    return;
  }
  auto& options = std::get<Options>(parsed);
  if (RunWithoutJob(options, place.rank)) return;
  if (place.elastic) FitToElasticJob(options);

  if (!options.timeline.empty()) place.timeline = options.timeline;
  CheckInputFiles(options, place.timeline);
  if (options.only_checks) return;
  if (place.rank == 0 && !place.timeline.empty()) {
    PrepareFolder(std::filesystem::absolute(place.timeline).parent_path());
  }
  // Also hands LibTorch's choice to OpenMP, where the matrix products find it.
  at::set_num_threads(options.threads.value_or(DefaultThreads(place)));
  job.emplace(options, place);
  ListUnusedKeys(*job, options);
  if (options.command == Command::kClassify) Classify(*job, options);
  if (options.command == Command::kPredict) Predict(*job, options);
  if (options.command == Command::kPretrain) Pretrain(*job, options);
  if (options.command == Command::kSquad) Squad(*job, options);
}

int Main(std::vector<std::string> arguments) {
  KeepFreedMemory();
  std::optional<Job> job;
  const auto fail = [&](std::string_view cause) {
    if (job) job->Log(cause);
    ReportFailure(cause);
  };
  try {
    Run(std::move(arguments), job);
    return 0;
  } catch (const Stopped& stopped) {
    fail(stopped.what());
    return kExitStopped;
  } catch (const models::InputError& error) {
    fail(error.what());
    return kExitBadInput;
  } catch (const CollectiveError& error) {
    // An elastic job has no use for this process.
    if (error.code() == absl::StatusCode::kCancelled) return 0;
    fail(error.what());
    if (error.code() == absl::StatusCode::kAborted ||
        error.code() == absl::StatusCode::kUnavailable) {
      return kExitPeerFailed;
    }
    if (error.code() == absl::StatusCode::kInvalidArgument)
      return kExitBadInput;
  } catch (const c10::OutOfMemoryError& error) {
    fail(DescribeOutOfGpuMemory(error.what_without_backtrace()));
  } catch (const c10::Error& error) {
    fail(error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    fail("out of memory; try a smaller --train_batch_size or --max_seq_length");
  } catch (const std::exception& error) {
    fail(error.what());
  }
  return kExitFailure;
}

}  // namespace
}  // namespace halay::worker

int main(int argc, char** argv) {
  return halay::worker::Main({argv + 1, argv + argc});
}
