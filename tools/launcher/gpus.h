// This host's NVIDIA GPUs, as nvidia-smi lists them. The launcher loads no
// driver.

#ifndef HALAY_TOOLS_LAUNCHER_GPUS_H_
#define HALAY_TOOLS_LAUNCHER_GPUS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace halay::launcher {

struct Gpu {
  std::string name;
  std::string driver;  // Its version.
  int mebibytes = 0;
  int used_mebibytes = 0;
};

// None where nvidia-smi is missing.
absl::StatusOr<std::vector<Gpu>> ListGpus();

// How many of them CUDA_VISIBLE_DEVICES leaves to a program.
int CountVisibleGpus();

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_GPUS_H_
