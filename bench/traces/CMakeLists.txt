find_package(LibArchive REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)

add_library(bench_traces STATIC columns.cpp csv.cpp decode.cpp references.cpp trace.cpp)
bufmap_own_target(bench_traces)
target_include_directories(bench_traces
  PUBLIC ${PROJECT_SOURCE_DIR}/bench ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(bench_traces PRIVATE LibArchive::LibArchive ICU::uc)

file(GLOB traces CONFIGURE_DEPENDS *.csv.xz)
bufmap_bench_files(data/traces ${traces})
