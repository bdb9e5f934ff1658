# The tests that need no server. `./dev test postgres` runs the Python ones beside this file.
bufmap_add_test(postgres_test LABEL postgres SOURCES
  pin_test.cpp prefetch_test.cpp miss_test.cpp clock_test.cpp)
