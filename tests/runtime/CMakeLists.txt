add_subdirectory(backends)
add_subdirectory(host)
add_subdirectory(nccl)
add_subdirectory(timeline)
add_subdirectory(torch)

halay_test_program(session_probe SOURCES session_probe.cc DEPS halay)
halay_test(replay_test SOURCES replay_test.cc schedule.cc simulation.cc
           DEPS halay_replay)
# Unoptimised, the simulation costs more than what it simulates.
target_compile_options(replay_test PRIVATE -O1)
halay_test(session_test SOURCES device_test.cc other_launchers_test.cc
           session_test.cc threads_test.cc
           DEPS halay halay_coordinator_server halay_replay)
