bufmap_add_test(os_test LABEL os OBSERVED
  SOURCES futex_test.cpp process_test.cpp status_test.cpp wait_test.cpp)
