bufmap_add_test(storage_test LABEL storage
  SOURCES file_test.cpp lease_test.cpp names_test.cpp transfer_test.cpp sync_test.cpp sharing_test.cpp
    stale_test.cpp file_systems_test.cpp memory_test.cpp)
