if(NOT TARGET bench_table)
  return()
endif()

bufmap_add_test(bench_test LABEL bench
  SOURCES loads_test.cpp partitioned_table_test.cpp pool_loads_test.cpp references_test.cpp
          round_test.cpp simulations_test.cpp trace_test.cpp
  LIBRARIES bench_pool_loads bench_table_loads archive)
# Both trees have a directory named table.
target_include_directories(bench_test BEFORE PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_compile_definitions(bench_test PRIVATE BUFMAP_TRACES="${PROJECT_SOURCE_DIR}/bench/traces")

# A suite with known answers, for the tests of the harness and the driver.
add_executable(bench_sample sample_suite.cpp)
bufmap_own_target(bench_sample)
target_link_libraries(bench_sample PRIVATE bench_harness bufmap)

foreach(part command_line installed overview pool_suite results table_suite)
  add_test(NAME bench.${part}
    COMMAND ${BUFMAP_BENCH_PYTHON} -B -m pytest -q -p no:cacheprovider
            ${CMAKE_CURRENT_SOURCE_DIR}/test_${part}.py)
  set_tests_properties(bench.${part} PROPERTIES LABELS bench TIMEOUT 300 ENVIRONMENT
    "BENCH_TREE=${PROJECT_BINARY_DIR}/bench;BENCH_SAMPLE=$<TARGET_FILE:bench_sample>")
endforeach()
