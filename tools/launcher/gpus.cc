#include "tools/launcher/gpus.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tools/launcher/brief_run.h"

namespace halay::launcher {

absl::StatusOr<std::vector<Gpu>> ListGpus() {
  const absl::StatusOr<std::string> table = AnswerOf(
      {"nvidia-smi", "--query-gpu=name,driver_version,memory.total,memory.used",
       "--format=csv,noheader,nounits"});
  std::vector<Gpu> gpus;
  if (absl::IsNotFound(table.status())) return gpus;
  if (!table.ok()) return table.status();
  for (const std::string_view line : absl::StrSplit(*table, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, ", ");
    if (fields.size() != 4) continue;
    Gpu gpu = {.name = fields[0], .driver = fields[1]};
    // Some devices say [N/A].
    if (!absl::SimpleAtoi(fields[2], &gpu.mebibytes) ||
        !absl::SimpleAtoi(fields[3], &gpu.used_mebibytes)) {
      gpu.mebibytes = gpu.used_mebibytes = 0;
    }
    gpus.push_back(gpu);
  }
  return gpus;
}

int CountVisibleGpus() {
  const int present =
      static_cast<int>(ListGpus().value_or(std::vector<Gpu>()).size());
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return present;
  int listed = 0;
  for (const std::string_view entry : absl::StrSplit(visible, ',')) {
    if (entry.empty() || entry.starts_with('-')) break;  // As CUDA reads it.
    ++listed;
  }
  return std::min(present, listed);
}

}  // namespace halay::launcher
