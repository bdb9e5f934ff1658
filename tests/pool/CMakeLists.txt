bufmap_add_test(pool_test LABEL pool LIBRARIES bufmap_history
  SOURCES pages_test.cpp failures_test.cpp clients_test.cpp c_api_test.cpp
    buffers_test.cpp hits_test.cpp locks_test.cpp misuse_test.cpp pins_test.cpp
    guesses_test.cpp layout_test.cpp overflow_test.cpp views_test.cpp
    checkpoint_test.cpp drop_test.cpp writing_test.cpp reading_test.cpp replacement_test.cpp
    upkeep_test.cpp host_test.cpp)
