# ./dev test fuzz builds these. Other Clang builds only declare them, for the linter.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  return()
endif()

set(traces ${PROJECT_SOURCE_DIR}/bench/traces)
add_executable(fuzz_segment EXCLUDE_FROM_ALL segment_fuzzer.cpp)
add_executable(fuzz_trace EXCLUDE_FROM_ALL trace_fuzzer.cpp
  ${traces}/columns.cpp ${traces}/csv.cpp ${traces}/decode.cpp ${traces}/references.cpp
  ${traces}/trace.cpp)
target_link_libraries(fuzz_trace PRIVATE archive icuuc z)

foreach(target fuzz_segment fuzz_trace)
  bufmap_own_target(${target})
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/bench ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE bufmap)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()
