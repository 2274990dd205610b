halay_library(halay_launcher
  SOURCES child.cc commands.cc console.cc coordinator_keeper.cc discovery.cc
          elastic_policy.cc failure_report.cc guard.cc host_list.cc job.cc
          notice_channel.cc output_relay.cc placement.cc process.cc
          process_tree.cc ranks.cc reserved_port.cc run_options.cc secrets.cc
          this_host.cc verdict.cc
  DEPS absl::statusor absl::strings absl::synchronization absl::time deps::hwloc
       Threads::Threads)

# The target name halay is left to libhalay.
halay_program(halay_command SOURCES main.cc DEPS halay_launcher)
set_target_properties(halay_command PROPERTIES OUTPUT_NAME halay)
