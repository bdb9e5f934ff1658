# These runs are deterministic and on one thread, so another processor or TSan would add nothing.
if(CMAKE_CROSSCOMPILING OR CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  return()
endif()
bufmap_add_test(progress_test LABEL progress OBSERVED LIBRARIES bufmap_history
  SOURCES hazard_test.cpp pool_death_test.cpp pool_test.cpp pool_version1_test.cpp
    pool_version2_test.cpp table_test.cpp)
bufmap_add_test(upkeep_death_test LABEL progress OBSERVED SOURCES pool_upkeep_death_test.cpp)
