add_subdirectory(data)

halay_test(worker_test SOURCES device_test.cc worker_test.cc
                   elastic/hand_over_test.cc health/stragglers_test.cc
           DEPS halay_coordinator_server halay_worker)

if(HALAY_CUDA)
  halay_test_program(step_probe DEPS halay_worker)
  halay_cuda_sources(step_probe step_probe.cc)
endif()
add_subdirectory(budget)
add_subdirectory(deepspeed)
add_subdirectory(records)
add_subdirectory(squad)
add_subdirectory(checkpoint)
add_subdirectory(report)
