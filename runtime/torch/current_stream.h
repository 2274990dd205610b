// All that this layer needs of CUDA. CMake picks current_stream_cuda.cc or
// current_stream_none.cc.

#ifndef HALAY_RUNTIME_TORCH_CURRENT_STREAM_H_
#define HALAY_RUNTIME_TORCH_CURRENT_STREAM_H_

#include <c10/core/Device.h>

#include "runtime/collective.h"

namespace halay {

bool IsCudaBuild();

// LibTorch's current stream, on this thread, of a CUDA device. Touches no other
// device.
DeviceStream CurrentStream(c10::Device device);

// Makes a local rank's GPU this thread's current device, and returns it. The
// CPU, if there is none.
c10::Device SelectDeviceOf(int local_rank);

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_CURRENT_STREAM_H_
