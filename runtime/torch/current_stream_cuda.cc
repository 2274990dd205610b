#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "runtime/torch/current_stream.h"

namespace halay {

bool IsCudaBuild() { return true; }

DeviceStream CurrentStream(c10::Device device) {
  const c10::cuda::CUDAStream stream =
      c10::cuda::getCurrentCUDAStream(device.index());
  return {.device = stream.device_index(), .stream = stream.stream()};
}

c10::Device SelectDeviceOf(int local_rank) {
  const c10::DeviceIndex count = c10::cuda::device_count();
  if (count == 0) return c10::kCPU;
  // A scheduler may show each rank nothing but its own GPU.
  const auto index = static_cast<c10::DeviceIndex>(local_rank % count);
  c10::cuda::set_device(index);
  return {c10::kCUDA, index};
}

}  // namespace halay
