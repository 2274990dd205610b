#include "absl/status/status.h"
#include "runtime/torch/current_stream.h"
#include "runtime/torch/error.h"

namespace halay {

bool IsCudaBuild() { return false; }

DeviceStream CurrentStream(c10::Device device) {
  throw CollectiveError(absl::InvalidArgumentError(
      "a tensor is on " + device.str() + ", but Halay was built without CUDA"));
}

c10::Device SelectDeviceOf(int /*local_rank*/) { return c10::kCPU; }

}  // namespace halay
