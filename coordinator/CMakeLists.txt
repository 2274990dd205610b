# The state machine, which does no I/O.
halay_library(halay_coordinator
  SOURCES address.cc attendance.cc coordinator.cc describe.cc fusion_planner.cc
          generation.cc negotiation.cc
  DEPS halay_proto absl::btree absl::flat_hash_map absl::flat_hash_set
       absl::status absl::statusor absl::str_format absl::strings absl::time)

halay_library(halay_access
  SOURCES access.cc credentials.cc
  DEPS halay_coordinator halay_proto_grpc OpenSSL::Crypto)

halay_library(halay_coordinator_server
  SOURCES server.cc
  DEPS halay_access absl::synchronization)

halay_program(halay-coordinator
  SOURCES main.cc
  DEPS halay_coordinator_server CLI11::CLI11)

halay_library(halay_metrics
  SOURCES metrics_http.cc metrics_server.cc metrics_text.cc printable.cc
  DEPS halay_access deps::utf8proc Threads::Threads)
