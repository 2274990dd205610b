// The backend for tensors on a GPU.

#ifndef HALAY_RUNTIME_NCCL_NCCL_BACKEND_H_
#define HALAY_RUNTIME_NCCL_NCCL_BACKEND_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/device_backend.h"
#include "runtime/nccl/gpu.h"

namespace halay::nccl {

struct BackendOptions {
  // The most that one fused call moves. The same on all ranks: a multiple of
  // 16, and at least 16 for each rank.
  size_t scratch_bytes = size_t{32} << 20;
  absl::Duration connect_timeout = absl::Minutes(5);
  // How long an idle communicator may take to close before it is aborted.
  absl::Duration finalize_timeout = absl::Seconds(2);
  // How long aborting may take before the rank goes on without its end.
  absl::Duration abort_timeout = absl::Seconds(10);
};

// MakeNcclBackend, on any Gpu.
absl::StatusOr<std::unique_ptr<DeviceBackend>> MakeBackend(
    const std::shared_ptr<Gpu>& gpu, const DeviceSetting& setting,
    const BackendOptions& options = {});

}  // namespace halay::nccl

#endif  // HALAY_RUNTIME_NCCL_NCCL_BACKEND_H_
