# Apart from the launcher, which starts faster without gRPC.
halay_program(halay-status
  SOURCES local_jobs.cc main.cc view.cc watch.cc
  DEPS halay_metrics CLI11::CLI11 nlohmann_json::nlohmann_json)
