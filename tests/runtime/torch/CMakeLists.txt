halay_test(torch_test SOURCES lamb_test.cc loss_scale_test.cc
                              row_exchange_test.cc unit_optimizer_test.cc
           DEPS halay_coordinator_server halay_torch)
halay_test_program(optimizer_probe SOURCES optimizer_probe.cc
                   DEPS absl::str_format halay_torch nlohmann_json::nlohmann_json)

halay_test(libtorch_test
  SOURCES communicator_test.cc distributed_optimizer_test.cc
          unit_sequence_test.cc
  DEPS halay_torch)
add_subdirectory("${PROJECT_SOURCE_DIR}/examples/libtorch"
                 "${PROJECT_BINARY_DIR}/examples")
