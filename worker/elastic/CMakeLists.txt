target_sources(halay_worker PRIVATE
  attempts.cc carryover.cc group_options.cc hand_over.cc)
