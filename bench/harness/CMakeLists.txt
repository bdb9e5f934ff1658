find_package(benchmark REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libnuma REQUIRED IMPORTED_TARGET numa)
find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)

# Apart from the harness, since the suites that are written in Python need only this.
add_library(bench_host STATIC defaults.cpp machine.cpp memory.cpp pages.cpp)
bufmap_own_target(bench_host)
target_include_directories(bench_host
  PUBLIC ${PROJECT_SOURCE_DIR}/bench ${PROJECT_SOURCE_DIR}/include
  PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(bench_host PRIVATE BUFMAP_BENCH_VERSION="${PROJECT_VERSION}")
# A program that names the observed core links it ahead of this one, so it supplies every symbol.
target_link_libraries(bench_host
  PRIVATE benchmark::benchmark bufmap_internal bufmap::numa PkgConfig::libnuma)

add_library(bench_harness STATIC journal.cpp latencies.cpp options.cpp round.cpp suite.cpp zipf.cpp)
bufmap_own_target(bench_harness)
target_include_directories(bench_harness SYSTEM PRIVATE ${CLI11_INCLUDE_DIR})
target_link_libraries(bench_harness
  PUBLIC bench_host Threads::Threads PRIVATE benchmark::benchmark nlohmann_json::nlohmann_json)
# These are never timed, and optimising them would triple the time to build the harness.
set_source_files_properties(journal.cpp options.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(bench_machine machine_main.cpp)
bufmap_bench_program(bench_machine tools machine)
target_link_libraries(bench_machine PRIVATE bench_host)
