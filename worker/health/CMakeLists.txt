target_sources(halay_worker PRIVATE
  overflow_trace.cc replica_check.cc stragglers.cc)
