find_package(yaml-cpp CONFIG REQUIRED)

halay_library(halay_launcher
  SOURCES brief_run.cc build_report.cc child.cc commands.cc config_file.cc
          console.cc coordinator_keeper.cc discovery.cc doctor.cc
          elastic_policy.cc failure_report.cc fixed_hosts.cc flag_words.cc
          gpus.cc guard.cc horovod_environment.cc host_list.cc job.cc layout.cc
          node_options.cc notice_channel.cc option_table.cc output_relay.cc
          placement.cc process.cc process_tree.cc python_package.cc rank_logs.cc
          ranks.cc reserved_port.cc run_options.cc secrets.cc setting.cc
          small_file.cc starter.cc supervisor.cc this_host.cc verdict.cc
          hosts/agent.cc hosts/agent_link.cc hosts/beacon.cc hosts/cluster.cc
          hosts/command_words.cc hosts/examination.cc hosts/host_facts.cc
          hosts/message_pipe.cc hosts/remote_processes.cc hosts/routes.cc
          hosts/seating.cc hosts/surroundings.cc
  DEPS halay_address halay_network absl::statusor absl::str_format absl::strings
       absl::synchronization absl::time deps::hwloc Threads::Threads)
target_link_libraries(halay_launcher PRIVATE nlohmann_json::nlohmann_json
                      yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS})
add_subdirectory(kubernetes)
add_subdirectory(sagemaker)
set_source_files_properties(build_report.cc hosts/examination.cc PROPERTIES
                            COMPILE_DEFINITIONS HALAY_WITH_NCCL=$<BOOL:${HALAY_CUDA}>)

# The target name halay is left to libhalay.
halay_program(halay_command SOURCES main.cc DEPS halay_launcher)
set_target_properties(halay_command PROPERTIES OUTPUT_NAME halay)
