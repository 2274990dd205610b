# tools/gpu-test builds this folder without CMake.
halay_library(halay_nccl
  SOURCES adasum.cc communicators.cc deadline.cc exchange.cc nccl_backend.cc
          pieces.cc planner.cc resources.cc shared_memory.cc steps.cc
          wire_format.cc
  DEPS absl::any_invocable absl::status absl::statusor absl::str_format
       absl::strings absl::synchronization absl::time Threads::Threads)

if(HALAY_CUDA)
  halay_cuda_sources(halay_nccl cuda_gpu.cc cuda_kernels.cu)
else()
  target_sources(halay_nccl PRIVATE no_cuda.cc)
endif()
