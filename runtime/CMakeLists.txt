add_subdirectory(host)
add_subdirectory(nccl)
add_subdirectory(network)
add_subdirectory(timeline)

# The state machine, which does no I/O.
halay_library(halay_replay
  SOURCES ballot_box.cc plan.cc replay.cc replay_orders.cc request.cc roster.cc
          sequencer.cc validation.cc
  DEPS halay_coordinator absl::inlined_vector)

# libhalay. Its users see neither gRPC nor the generated headers.
halay_library(halay
  SOURCES coordinator_link.cc device_slot.cc dispatcher.cc driver.cc engine.cc
          engine_ending.cc engine_watch.cc hosted_coordinator.cc hosted_job.cc
          other_launchers.cc peers.cc reception.cc rendezvous.cc
          session.cc session_options.cc thread_census.cc
  DEPS absl::status absl::statusor absl::time)
target_link_libraries(halay PRIVATE halay_coordinator_server halay_host halay_nccl
                      halay_network halay_replay halay_timeline absl::crc32c
                      absl::synchronization
                      Threads::Threads)
add_library(halay::halay ALIAS halay)
# For a program outside this tree, which has none of its settings.
target_compile_features(halay INTERFACE cxx_std_20)
target_include_directories(halay INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>" $<INSTALL_INTERFACE:include/halay>)

add_subdirectory(torch)
if(HALAY_PYTHON AND NOT HALAY_SANITIZE)
  add_subdirectory(python)
endif()
