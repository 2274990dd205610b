halay_library(halay_launcher
  SOURCES console.cc guard.cc host_list.cc job.cc output_relay.cc placement.cc process.cc
          process_tree.cc run_options.cc verdict.cc
  DEPS absl::statusor absl::strings absl::time deps::hwloc
       Threads::Threads)

# The target name halay is left to libhalay.
halay_program(halay_command SOURCES main.cc DEPS halay_launcher)
set_target_properties(halay_command PROPERTIES OUTPUT_NAME halay)
