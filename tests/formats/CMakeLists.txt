bufmap_add_test(formats_test LABEL formats
  SOURCES aged_test.cpp sample_copy.cpp sample_test.cpp stored_test.cpp table_checks.cpp)
target_compile_definitions(formats_test PRIVATE BUFMAP_STORED="${CMAKE_CURRENT_SOURCE_DIR}")

add_executable(write_sample EXCLUDE_FROM_ALL write_sample.cpp)
bufmap_own_target(write_sample)
target_include_directories(write_sample PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(write_sample PRIVATE bufmap)

# The samples store locks that are held.
foreach(target formats_test write_sample)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-thread-safety>)
endforeach()
