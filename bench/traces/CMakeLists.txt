find_package(LibArchive REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(ZLIB REQUIRED)

add_library(bench_traces STATIC columns.cpp csv.cpp decode.cpp references.cpp trace.cpp)
bufmap_own_target(bench_traces)
target_include_directories(bench_traces
  PUBLIC ${PROJECT_SOURCE_DIR}/bench ${PROJECT_SOURCE_DIR}/include)
# zlib goes by name, since its path would clash with the copy that the peers bring.
target_link_libraries(bench_traces PRIVATE LibArchive::LibArchive ICU::uc z)

file(GLOB traces CONFIGURE_DEPENDS *.csv.xz)
bufmap_bench_files(data/traces ${traces})
