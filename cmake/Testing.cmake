# GoogleTest, and the function that declares a test program.

if(CMAKE_CROSSCOMPILING)
  # Distributions package GoogleTest's binaries for the host only.
  set(BUFMAP_GTEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's source, for cross builds")
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  add_subdirectory(${BUFMAP_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()
find_package(Threads REQUIRED)
include(GoogleTest)

# Holds the precompiled header that all test programs share.
file(CONFIGURE OUTPUT test_headers.cpp CONTENT "")
add_library(test_headers OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/test_headers.cpp)
bufmap_own_target(test_headers)
target_link_libraries(test_headers PRIVATE GTest::gtest Threads::Threads)
target_precompile_headers(test_headers PRIVATE <gtest/gtest.h> <filesystem> <random> <thread>)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # Clang's holds the paths of its checkout, so the compiler cache must not share it. Without times
  # in it, it comes out the same again, and the cache can serve the programs that use it.
  set_target_properties(test_headers PROPERTIES CXX_COMPILER_LAUNCHER "")
  target_compile_options(test_headers PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
endif()

# bufmap_add_test(<target> LABEL <ctest label> SOURCES <file>... [LIBRARIES <target>...] [OBSERVED])
#
# OBSERVED links the build of the core whose every atomic step goes through bench/observer.
function(bufmap_add_test target)
  cmake_parse_arguments(PARSE_ARGV 1 arg OBSERVED LABEL "SOURCES;LIBRARIES")
  add_executable(${target} ${arg_SOURCES})
  bufmap_own_target(${target})
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/bench)
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES}
    $<IF:$<BOOL:${arg_OBSERVED}>,bufmap_observed,bufmap> GTest::gtest_main Threads::Threads)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM test_headers)
  endif()
  if(CMAKE_CROSSCOMPILING)
    # An emulator takes longer to start a program than to run most of its tests.
    add_test(NAME ${target} COMMAND ${target} --gtest_brief=1)
    set_tests_properties(${target} PROPERTIES LABELS ${arg_LABEL} TIMEOUT 600)
  else()
    gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
      PROPERTIES LABELS ${arg_LABEL} TIMEOUT 300)
  endif()
endfunction()
