# Apart from the program, so that tests can check the policies and the loads.
add_library(bench_pool_loads STATIC btree_file.cpp cache.cpp simulations.cpp)
bufmap_own_target(bench_pool_loads)
target_link_libraries(bench_pool_loads PUBLIC bench_harness bench_traces)

bufmap_add_suite(pool INTERNAL
  SOURCES btree_loads.cpp hit_rates.cpp main.cpp read_loads.cpp rounds.cpp steady_loads.cpp
          contenders/arrays.cpp contenders/bufmap.cpp contenders/partitioned.cpp
  LIBRARIES bench_pool_loads)

find_path(BUFMAP_ROCKSDB_INCLUDE rocksdb/cache.h)
find_library(BUFMAP_ROCKSDB_LIBRARY rocksdb)
if(BUFMAP_ROCKSDB_INCLUDE AND BUFMAP_ROCKSDB_LIBRARY)
  file(STRINGS ${BUFMAP_ROCKSDB_INCLUDE}/rocksdb/cache.h found REGEX "HyperClockCacheOptions|DeleterFn")
  # HyperClockCache came in 7.7, and the interface of Insert changed in 7.10.
  if(found MATCHES "HyperClockCacheOptions" AND found MATCHES "DeleterFn deleter")
    target_sources(bench_pool PRIVATE contenders/rocksdb.cpp)
    target_include_directories(bench_pool SYSTEM PRIVATE ${BUFMAP_ROCKSDB_INCLUDE})
    target_link_libraries(bench_pool PRIVATE ${BUFMAP_ROCKSDB_LIBRARY})
  else()
    message(WARNING "The pool suite leaves RocksDB out: it needs a version from 7.7 to 7.9")
  endif()
endif()
