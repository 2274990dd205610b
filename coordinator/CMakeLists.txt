# For the launcher too, which links nothing else from here.
halay_library(halay_address SOURCES address.cc DEPS absl::statusor absl::strings)

# The state machine, which does no I/O.
halay_library(halay_coordinator
  SOURCES attendance.cc attendee.cc coordinator.cc describe.cc
          diagnosis.cc fusion_planner.cc generation.cc generation_verdict.cc
          lobby.cc negotiation.cc printable.cc stall_watch.cc
  DEPS halay_address halay_proto absl::btree absl::flat_hash_map absl::flat_hash_set
       absl::status absl::statusor absl::str_format absl::strings absl::time
       deps::utf8proc)

halay_library(halay_access
  SOURCES access.cc credentials.cc
  DEPS halay_coordinator halay_proto_grpc OpenSSL::Crypto)

halay_library(halay_coordinator_server
  SOURCES server.cc
  DEPS halay_access absl::synchronization)

halay_program(halay-coordinator
  SOURCES launcher_link.cc main.cc noticeboard.cc
  DEPS halay_coordinator_server halay_metrics CLI11::CLI11)

halay_library(halay_metrics
  SOURCES metrics_http.cc metrics_server.cc metrics_text.cc
  DEPS halay_access Threads::Threads)
