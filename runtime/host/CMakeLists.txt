halay_library(halay_host
  SOURCES adasum.cc arena.cc cut.cc executor.cc host_transport.cc kernels.cc
          local_handshake.cc local_peer.cc patience.cc plan.cc posix.cc
          reduce.cc routing.cc topology.cc tuning.cc ucx_library.cc
          ucx_network.cc ucx_peer.cc
  DEPS absl::base absl::status absl::statusor absl::str_format
       absl::strings absl::synchronization absl::time hwy::hwy ${CMAKE_DL_LIBS})

# UCX is loaded at run time, so only its headers are used.
target_include_directories(halay_host SYSTEM PUBLIC
                           "$<BUILD_INTERFACE:${ucx_INCLUDE_DIR}>")
cmake_path(GET ucp_LIBRARY PARENT_PATH ucx_directory)
set_source_files_properties(ucx_library.cc PROPERTIES
  COMPILE_DEFINITIONS "HALAY_UCX_DIRECTORY=\"${ucx_directory}\"")
