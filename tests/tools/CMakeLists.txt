add_subdirectory(bench)
halay_test(launcher_test
  SOURCES elastic_policy_test.cc host_list_test.cc hosts_test.cc
          placement_test.cc run_options_test.cc
  DEPS halay_launcher)
