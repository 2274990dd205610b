#include "worker/budget/memory_rows.h"

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/rounding.h"

namespace halay::worker {
namespace {

Metrics WithTotals(const MemoryRows& rows) {
  Metrics all = MibByUse(rows);
  all.push_back({"total", Mib(rows.total())});
  if (rows.on_gpu) all.push_back({"on_the_host", Mib(rows.host)});
  return all;
}

}  // namespace

double Mib(int64_t bytes) { return static_cast<double>(bytes) / kMebibyte; }

std::string DescribeBytes(int64_t bytes) {
  return absl::StrCat(DivideUp(bytes, kMebibyte), "MiB");
}

Metrics MibByUse(const MemoryRows& rows) {
  Metrics parts = {{"parameters", Mib(rows.parameters)},
                   {"gradients", Mib(rows.gradients)},
                   {"optimizer", Mib(rows.optimizer)},
                   {"activations", Mib(rows.activations)},
                   {"communication", Mib(rows.communication)}};
  if (rows.on_gpu) {
    parts.push_back({"cuda_context", Mib(rows.cuda_context)});
    parts.push_back({"nccl_buffers", Mib(rows.nccl_buffers)});
    parts.push_back({"allocator_reserve", Mib(rows.allocator_reserve)});
  }
  parts.push_back({"rest", Mib(rows.rest)});
  return parts;
}

std::string MemoryTable(const MemoryRows& rows) {
  std::string table;
  for (const auto& [name, mib] : WithTotals(rows)) {
    absl::StrAppendFormat(&table, "  %-18s%10.1f\n", name, mib);
  }
  return table;
}

std::string MemoryLine(const MemoryRows& rows) {
  return absl::StrJoin(
      WithTotals(rows), ", ", [](std::string* line, const Metric& row) {
        absl::StrAppendFormat(line, "%s %.0f", row.name, row.value);
      });
}

}  // namespace halay::worker
