# What `cmake --install` copies: the programs, and libhalay for
# find_package(halay). runtime/python installs the Python package.

include(CMakePackageConfigHelpers)

set(programs halay_command halay-bench halay-coordinator halay-status halay-worker)
# The prefix's own libraries come first, so that it can move to another machine.
set_target_properties(${programs} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib"
                      INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${programs} DESTINATION bin)

set_target_properties(halay_torch PROPERTIES EXPORT_NAME torch)
install(TARGETS halay halay_torch halay_access halay_address halay_coordinator
                halay_coordinator_server halay_host halay_nccl halay_network
                halay_proto halay_proto_grpc halay_replay halay_timeline
        EXPORT halay DESTINATION lib)

# The documented headers, and all that they include.
set(pending runtime/launch_contract.h runtime/session.h runtime/torch/halay.h
            runtime/torch/unit_optimizer.h runtime/torch/unit_sequence.h)
set(installed "")
while(pending)
  list(POP_FRONT pending header)
  if(header IN_LIST installed)
    continue()
  endif()
  list(APPEND installed ${header})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/halay/${folder})
  file(STRINGS ${header} includes REGEX "^#include \"(coordinator|runtime)/")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]*)\".*" "\\1")
  list(APPEND pending ${includes})
endwhile()

configure_file(cmake/halay-config.cmake.in package/halay-config.cmake @ONLY)
# A program written against one release works with every later one.
write_basic_package_version_file(package/halay-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES cmake/import.cmake
              "${PROJECT_BINARY_DIR}/package/halay-config.cmake"
              "${PROJECT_BINARY_DIR}/package/halay-config-version.cmake"
        DESTINATION lib/cmake/halay)
install(EXPORT halay NAMESPACE halay:: FILE halay-targets.cmake
        DESTINATION lib/cmake/halay)
