#include "worker/report/step_log.h"

#include <fcntl.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "models/files/output_file.h"
#include "worker/report/metrics_json.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr size_t kCopyBytes = 1 << 16;

std::optional<StepReport> ParseStep(const std::string& line) {
  Json json = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object() || !json["step"].is_number_integer()) {
    return std::nullopt;
  }
  StepReport report = {.step = json["step"].get<int64_t>(),
                       .train = MetricsFromJson(json)};
  report.eval = MetricsFromJson(json["eval"]);
  report.squad = MetricsFromJson(json["squad"]);
  for (const char* name : {"loss", "samples", "seconds"}) {
    if (!FindValue(report.train, name)) return std::nullopt;
  }
  return report;
}

// By a copy, so that a failure loses nothing and a damaged line costs only
// itself.
void KeepSteps(const fs::path& file, int64_t kept_steps,
               absl::FunctionRef<void(const StepReport&)> recall) {
  if (!fs::exists(file)) return;
  std::ifstream earlier(file);
  models::OutputFile copy(file);
  std::string kept;
  int64_t last = 0;
  for (std::string line; std::getline(earlier, line);) {
    const std::optional<StepReport> report = ParseStep(line);
    if (!report || report->step <= last || report->step > kept_steps) continue;
    last = report->step;
    recall(*report);
    kept.append(line).push_back('\n');
    if (kept.size() >= kCopyBytes) copy.Write(std::exchange(kept, {}));
  }
  if (!earlier.eof()) models::ThrowUnwritable(file, errno);
  copy.Write(kept);
  copy.Commit();
}

}  // namespace

StepLog::StepLog(fs::path file, int64_t kept_steps,
                 absl::FunctionRef<void(const StepReport&)> recall)
    : file_(std::move(file)) {
  if (kept_steps > 0) KeepSteps(file_, kept_steps, recall);
  const int start = kept_steps > 0 ? O_APPEND : O_TRUNC;
  descriptor_ = models::FileDescriptor(
      open(file_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | start, 0666));
  if (!descriptor_.valid()) models::ThrowUnwritable(file_, errno);
}

void StepLog::Add(const StepReport& report) {
  Json line = {{"step", report.step}};
  line.update(MetricsToJson(report.train));
  if (!report.eval.empty()) line["eval"] = MetricsToJson(report.eval);
  if (!report.squad.empty()) line["squad"] = MetricsToJson(report.squad);
  if (!report.examples.empty()) line["examples"] = report.examples;
  models::WriteAll(descriptor_, line.dump() + '\n', file_);
}

}  // namespace halay::worker
