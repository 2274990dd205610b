# For the launcher too, so it needs neither gRPC nor UCX.
halay_library(halay_network SOURCES interfaces.cc sockets.cc
              DEPS absl::statusor absl::strings absl::time)
