# The core's source with the seam open, for the checkers and the cache model. Never installed.
get_target_property(sources bufmap SOURCES)
bufmap_core_library(bufmap_observed STATIC EXCLUDE_FROM_ALL ${sources} observer.cpp)
target_compile_definitions(bufmap_observed PUBLIC BUFMAP_OBSERVED)
target_compile_options(bufmap_observed PRIVATE -frtti)  # Observers derive from a class in it.
target_include_directories(bufmap_observed
  PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/bench)
