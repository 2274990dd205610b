# The worker carries the bridge's source, so that it stays one file to deploy.
file(READ wandb_bridge.py WANDB_BRIDGE)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS wandb_bridge.py)
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/worker/report/wandb_bridge.inc"
     CONTENT "R\"python(@WANDB_BRIDGE@)python\"\n" @ONLY)

target_sources(halay_worker PRIVATE
  chart.cc curve.cc event_file.cc html_report.cc log_file.cc rank_usage.cc
  reporter.cc result_files.cc scalars.cc step_display.cc step_log.cc
  time_ledger.cc wandb_run.cc line_process.cc)
target_link_libraries(halay_worker PUBLIC absl::synchronization absl::time
                      halay_proto_event)
