halay_test(host_test
  SOURCES collectives_test.cc failure_test.cc job.cc link_test.cc
          memory_test.cc sharing_test.cc
  DEPS backend_suite halay_host)
