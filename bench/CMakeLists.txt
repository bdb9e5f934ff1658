# The benchmarks. Each directory here that has a `packages` file is a suite; see docs/benchmarks.md.

if(NOT BUFMAP_BUILD_NUMA)
  message(FATAL_ERROR "The benchmarks place their clients with bufmap::numa: set BUFMAP_BUILD_NUMA")
endif()

set(BUFMAP_BENCH_SUITES "" CACHE STRING "The benchmark suites to configure; empty means all")

# The build tree mirrors the installed one, so the programs find each other the same way in both.
set(bench_home ${CMAKE_INSTALL_LIBEXECDIR}/bufmap-bench)
set(bench_build_home ${CMAKE_CURRENT_BINARY_DIR}/libexec/bufmap-bench)

# Puts files in a directory of the benchmarks' home, in the build tree and when installing.
function(bufmap_bench_files directory)
  foreach(file IN LISTS ARGN)
    get_filename_component(name ${file} NAME)
    configure_file(${file} ${bench_build_home}/${directory}/${name} COPYONLY)
  endforeach()
  install(FILES ${ARGN} DESTINATION ${bench_home}/${directory} COMPONENT bench)
endfunction()

# Likewise for an executable, which is named `name` there.
function(bufmap_bench_program target directory name)
  bufmap_own_target(${target})
  file(RELATIVE_PATH libraries
    ${CMAKE_INSTALL_PREFIX}/${bench_home}/${directory} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${bench_build_home}/${directory}
    INSTALL_RPATH "$ORIGIN/${libraries}" INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target} DESTINATION ${bench_home}/${directory} COMPONENT bench)
endfunction()

# bufmap_add_suite(<name> SOURCES <file>... [LIBRARIES <target>...] [DATA <file>...]
#                  [OBSERVED | INTERNAL])
# bufmap_add_suite(<name> SCRIPT <file> [MODULES <file>...] [DEPENDS <target>...] [DATA <file>...])
#
# Defines the target bench_<name>. SCRIPT is an executable Python program, and MODULES become the
# package bufmap_<name>. DATA goes to data/<name>. OBSERVED links the core with its seam open,
# and INTERNAL lets the suite use the headers in src.
function(bufmap_add_suite name)
  cmake_parse_arguments(PARSE_ARGV 1 arg
    "OBSERVED;INTERNAL" SCRIPT "SOURCES;LIBRARIES;MODULES;DEPENDS;DATA")
  if(arg_SCRIPT)
    add_custom_target(bench_${name})
    configure_file(${arg_SCRIPT} ${bench_build_home}/suites/${name} COPYONLY)
    install(PROGRAMS ${arg_SCRIPT} DESTINATION ${bench_home}/suites RENAME ${name} COMPONENT bench)
    bufmap_bench_files(python/bufmap_${name} ${arg_MODULES})
  else()
    add_executable(bench_${name} ${arg_SOURCES})
    bufmap_bench_program(bench_${name} suites ${name})
    set(core bufmap_internal)
    if(arg_OBSERVED)
      set(core bufmap_observed)
    elseif(arg_INTERNAL)
      target_include_directories(bench_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    endif()
    target_link_libraries(bench_${name} PRIVATE bench_harness ${arg_LIBRARIES} ${core})
  endif()
  add_dependencies(bench_${name} bench_machine ${arg_DEPENDS})
  bufmap_bench_files(data/${name} ${arg_DATA})
endfunction()

include(Peers.cmake)
add_subdirectory(harness)

# A folder is named after its component. A suite has the name that it gives to bufmap_add_suite.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
list(FILTER lists EXCLUDE REGEX "/(harness|observer)/CMakeLists.txt$")
foreach(list IN LISTS lists)
  get_filename_component(folder ${list} DIRECTORY)
  file(READ ${list} text)
  string(REGEX MATCH "bufmap_add_suite\\(([a-z_]+)" is_suite "${text}")
  if(NOT BUFMAP_BENCH_SUITES OR NOT is_suite OR CMAKE_MATCH_1 IN_LIST BUFMAP_BENCH_SUITES)
    add_subdirectory(${folder})
  endif()
endforeach()
