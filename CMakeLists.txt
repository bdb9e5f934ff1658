cmake_minimum_required(VERSION 3.22)

file(STRINGS include/bufmap/c/version.h bufmap_version REGEX "^#define BUFMAP_VERSION_")
list(TRANSFORM bufmap_version REPLACE ".* " "")
list(JOIN bufmap_version . bufmap_version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/bufmap/c/version.h)

project(bufmap
  VERSION ${bufmap_version}
  DESCRIPTION "A lock-free buffer table for database buffer managers"
  LANGUAGES C CXX)

option(BUFMAP_BUILD_TESTS "Build the tests" OFF)
option(BUFMAP_BUILD_BENCH "Build the benchmarks" OFF)
option(BUFMAP_BUILD_NUMA "Build bufmap::numa, which needs libnuma and hwloc" ${BUFMAP_BUILD_BENCH})
option(BUFMAP_BUILD_URING "Build bufmap::uring, which needs liburing" OFF)
if(BUFMAP_BUILD_TESTS OR BUFMAP_BUILD_BENCH)
  set(tools_by_default ON)
else()
  set(tools_by_default OFF)
endif()
option(BUFMAP_BUILD_TOOLS "Build bufmap-inspect" ${tools_by_default})
option(BUFMAP_INSTALL "Add bufmap's install rules" ${PROJECT_IS_TOP_LEVEL})
option(BUFMAP_DEBUG_CHECKS "Abort on misuse in every build type, not only in Debug" OFF)
option(BUFMAP_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Targets.cmake)

add_subdirectory(src)
bufmap_public_library(bufmap bufmap)

if(BUFMAP_BUILD_TESTS OR BUFMAP_BUILD_BENCH)
  add_subdirectory(bench/observer)
endif()
if(BUFMAP_BUILD_TESTS)
  enable_testing()
  include(cmake/Testing.cmake)
endif()
if(BUFMAP_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(BUFMAP_BUILD_TESTS)
  add_subdirectory(tests)
  add_subdirectory(docs/examples)
endif()

if(BUFMAP_INSTALL)
  include(cmake/Install.cmake)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/Packages.cmake)
  endif()
endif()
