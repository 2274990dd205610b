target_sources(halay_launcher PRIVATE
  channels.cc entry.cc hyperparameters.cc inputs.cc mirror.cc plan.cc
  platform.cc)
