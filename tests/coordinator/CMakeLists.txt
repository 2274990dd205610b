halay_test(coordinator_test SOURCES coordinator_test.cc diagnosis_test.cc lobby_test.cc
           DEPS halay_coordinator)
halay_test_program(health_probe SOURCES health_probe.cc
                   DEPS absl::strings absl::synchronization gRPC::grpc++)
