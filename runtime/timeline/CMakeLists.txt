halay_library(halay_timeline
  SOURCES clock_offset.cc collector.cc reporter.cc switched_timeline.cc
          timeline.cc trace_file.cc wire.cc
  DEPS absl::status absl::statusor)
target_link_libraries(halay_timeline PRIVATE absl::str_format absl::strings
                      absl::synchronization nlohmann_json::nlohmann_json)
