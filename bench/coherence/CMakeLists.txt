# Sanitizers cannot follow the model's changes of stack.
find_package(Boost QUIET CONFIG COMPONENTS context)
if(NOT TARGET Boost::context OR CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  message(WARNING "The coherence suite is left out: it needs Boost.Context and no sanitizer")
  return()
endif()

set(workloads lock_loads.cpp pool_loads.cpp procarray_loads.cpp slru_loads.cpp table_loads.cpp
  workload.cpp)

# The observed core comes ahead of the plain one that bufmap_numa brings, so it supplies every symbol.
add_library(bench_coherence_model STATIC caches.cpp machine.cpp model.cpp scheduler.cpp ${workloads})
bufmap_own_target(bench_coherence_model)
target_include_directories(bench_coherence_model PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_coherence_model
  PUBLIC bench_harness bufmap_observed bufmap_numa PRIVATE Boost::context)

bufmap_add_suite(coherence OBSERVED SOURCES checks.cpp main.cpp LIBRARIES bench_coherence_model)

# The model's clocks are virtual, so this changes no result and saves time in compiling.
if(NOT CMAKE_UNITY_BUILD)
  set_source_files_properties(checks.cpp main.cpp workload.cpp PROPERTIES COMPILE_OPTIONS -Og)
endif()

add_executable(bench_coherence_probe probe.cpp ${workloads})
bufmap_bench_program(bench_coherence_probe tools coherence-probe)
target_include_directories(bench_coherence_probe PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_coherence_probe PRIVATE bench_harness bufmap_internal)
add_dependencies(bench_coherence bench_coherence_probe)
