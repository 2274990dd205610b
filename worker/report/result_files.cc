#include "worker/report/result_files.h"

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/str_cat.h"
#include "models/files/file_io.h"
#include "worker/report/metrics_json.h"
#include "worker/report/rank_usage.h"

namespace halay::worker {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kSummary = "summary.json";

void WriteKeyValues(const fs::path& file, const Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics) {
    absl::StrAppend(&text, name, " = ", JsonNumber(value).dump(), "\n");
  }
  models::WriteFile(file, text);
}

}  // namespace

void WriteResults(const ReportPlan& plan, const RunSummary& summary) {
  const fs::path& folder = plan.results;
  if (!summary.train.empty()) {
    WriteKeyValues(folder / "train_results.txt", summary.train);
  }
  if (summary.eval.empty()) {
    // It would describe the model that this run has replaced.
    fs::remove(folder / "eval_results.txt");
  } else {
    WriteKeyValues(folder / "eval_results.txt", summary.eval);
  }
  Json json = {{"run_name", plan.run_name},
               {"world_size", summary.ranks.size()},
               {"steps", summary.steps},
               {"samples_per_second", summary.samples_per_second},
               {"coordinator_negotiations", summary.coordinator_negotiations},
               {"train", MetricsToJson(summary.train)},
               {"eval", MetricsToJson(summary.eval)},
               {"squad", MetricsToJson(summary.squad)},
               {"predicted_memory_mib_by_use",
                MetricsToJson(MibByUse(summary.predicted_memory))}};
  for (const RankReport& rank : summary.ranks) {
    const MemoryRows& memory = rank.usage.memory;
    const int64_t in_allocator =
        memory.total() - memory.cuda_context - memory.nccl_buffers;
    json["peak_memory_mib"].push_back(std::lround(Mib(memory.host)));
    json["peak_device_memory_mib"].push_back(
        memory.on_gpu ? std::lround(Mib(in_allocator)) : 0);
    json["weights_sha256"].push_back(rank.weights_sha256);
    json["seconds_by_phase"].push_back(MetricsToJson(SecondsByPhase(rank)));
    json["memory_mib_by_use"].push_back(MetricsToJson(MemoryByUse(rank)));
  }
  json["stragglers"] = Json::array();
  for (const auto& [rank, host, slowness] : summary.stragglers) {
    json["stragglers"].push_back(
        {{"rank", rank}, {"host", host}, {"slowness", slowness}});
  }
  if (summary.regroupings) json["regroupings"] = *summary.regroupings;
  models::WriteFile(
      folder / kSummary,
      json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

bool HoldsResultsOf(const fs::path& folder, const RunSummary& summary) {
  Json earlier = Json::parse(std::ifstream(folder / kSummary), nullptr,
                             /*allow_exceptions=*/false);
  if (!earlier.is_object() || !earlier["weights_sha256"].is_array()) {
    return false;
  }
  const auto has = [&](const char* name, const Metrics& scores) {
    return scores.empty() || earlier[name] == MetricsToJson(scores);
  };
  return earlier["steps"] == summary.steps &&
         earlier["weights_sha256"][0] == summary.ranks.at(0).weights_sha256 &&
         has("eval", summary.eval) && has("squad", summary.squad);
}

}  // namespace halay::worker
