halay_library(halay_kernels
  SOURCES half_kernels.cc head_attention.cc host_kernels.cc kernels.cc matrix.cc
          plain_kernels.cc row_kernels.cc small_product.cc
  DEPS deps::dnnl deps::torch hwy::hwy)
# at::parallel_for is a header, and runs on one thread without OpenMP.
target_link_libraries(halay_kernels PRIVATE OpenMP::OpenMP_CXX)

if(HALAY_CUDA)
  halay_cuda_sources(halay_kernels
    cuda/fused_attention.cc cuda/gpu.cc cuda/gpu_kernels.cc cuda/head_layout.cu
    cuda/row_kernels.cu cuda/tensor_cores.cc)
  target_link_libraries(halay_kernels PRIVATE absl::strings
                        $<LINK_ONLY:CUDA::cublas>)
else()
  target_sources(halay_kernels PRIVATE no_gpu.cc)
endif()
