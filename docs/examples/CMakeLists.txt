# The examples. They build with bufmap's tests, or on their own against an installed bufmap.
cmake_minimum_required(VERSION 3.22)
project(bufmap_examples C CXX)

if(NOT TARGET bufmap::bufmap)
  find_package(bufmap 0.3 REQUIRED)
endif()
find_package(Threads REQUIRED)
enable_testing()

foreach(source table.c named_segment.c own_storage.c buffer_manager.cpp hazard_stack.cpp
    lwlock.cpp engine/main.cpp)
  string(REGEX MATCH "^[a-z_]+" name ${source})
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE bufmap::bufmap Threads::Threads)
  if(BUFMAP_BUILD_TESTS)
    bufmap_own_target(example_${name})
  endif()
  add_test(NAME example.${name} COMMAND example_${name})
  set_tests_properties(example.${name} PROPERTIES LABELS examples TIMEOUT 120)
endforeach()
