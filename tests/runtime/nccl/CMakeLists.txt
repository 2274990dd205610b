# tools/gpu-test builds the tests on real GPUs without CMake.
halay_library(nccl_test_ranks
  SOURCES rank.cc served_job.cc
  DEPS halay_nccl GTest::gmock)

halay_library(gpu_double
  SOURCES fabric_double.cc gpu_double.cc kernel_double.cc memory_tracker.cc
  DEPS halay_nccl absl::synchronization)

foreach(library nccl_test_ranks gpu_double)
  target_compile_options(${library} PRIVATE -O0)
endforeach()

halay_test(nccl_test
  SOURCES backend_test.cc gpu_double_test.cc shared_memory_test.cc
          suite_on_double_test.cc
  DEPS backend_suite gpu_double nccl_test_ranks)
halay_test(nccl_session_test
  SOURCES session_on_double_test.cc
  DEPS gpu_double halay halay_coordinator_server nccl_test_ranks)

if(HALAY_CUDA)
  halay_test(real_gpu_test DEPS backend_suite nccl_test_ranks)
  halay_cuda_sources(real_gpu_test forked_ranks.cc real_gpu_test.cc)
  set_tests_properties(real_gpu_test PROPERTIES SKIP_RETURN_CODE 77)
endif()
