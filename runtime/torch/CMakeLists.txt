halay_library(halay_torch
  SOURCES adamw.cc bucket_plan.cc buffer_pool.cc collectives.cc lamb.cc
          loss_scale.cc replicated_values.cc row_exchange.cc split_values.cc
          sum_of_squares.cc unit_context.cc unit_gradients.cc unit_optimizer.cc
          unit_plan.cc unit_sequence.cc unit_update.cc workspace.cc
  DEPS absl::function_ref absl::strings absl::synchronization deps::torch halay)
# A square root that may set errno is not vectorised.
set_source_files_properties(lamb.cc PROPERTIES COMPILE_OPTIONS -fno-math-errno)
target_link_libraries(halay_torch PRIVATE OpenMP::OpenMP_CXX)
if(HALAY_CUDA)
  halay_cuda_sources(halay_torch current_stream_cuda.cc)
else()
  target_sources(halay_torch PRIVATE current_stream_none.cc)
endif()

# What a LibTorch program uses, through halay.h.
target_sources(halay_torch PRIVATE
  agreement.cc autograd.cc collective_gradient.cc communicator.cc
  distributed_optimizer.cc gradient_exchange.cc gradient_layout.cc
  membership.cc optimizer_state.cc replicas.cc staging.cc tensor_operation.cc)
target_link_libraries(halay_torch PRIVATE absl::cleanup)
add_library(halay::torch ALIAS halay_torch)
# LibTorch's C++ frontend: <torch/nn.h>, <torch/optim.h> and the like.
target_include_directories(halay_torch SYSTEM PUBLIC
  "$<BUILD_INTERFACE:${torch_INCLUDE_DIR}/torch/csrc/api/include>")
