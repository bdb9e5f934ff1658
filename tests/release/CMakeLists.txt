# Programs that follow the manual of release 0.2.0. They must keep building and passing, and change
# only by an upgrade step in docs/changelog.md. Like a user's project, this one also builds on its
# own against an installed bufmap, which is how it is checked against the release itself.
cmake_minimum_required(VERSION 3.22)
project(bufmap_release C CXX)

if(NOT TARGET bufmap::bufmap)
  find_package(bufmap 0.2 REQUIRED OPTIONAL_COMPONENTS numa uring)
endif()
enable_testing()

function(release_program name library)
  add_executable(release_${name} ${ARGN})
  target_link_libraries(release_${name} PRIVATE ${library})
  # A new field or overload must not cost a user a warning either.
  target_compile_options(release_${name} PRIVATE -O0 -Wall -Wextra -Wpedantic -Werror)
  add_test(NAME release.${name} COMMAND
    sh -c [[rm -rf "$0" && mkdir "$0" && cd "$0" && exec "$@"]] ${name}.files
    ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:release_${name}>)
  set_tests_properties(release.${name} PROPERTIES LABELS release TIMEOUT 120)
endfunction()

release_program(c bufmap::bufmap c_program.c layout.c)
release_program(cpp bufmap::bufmap cpp_program.cpp)
release_program(c_pool bufmap::bufmap c_pool.c)
release_program(cpp_pool bufmap::bufmap cpp_pool.cpp)
release_program(c_version bufmap::bufmap c_version.c)
target_compile_definitions(release_c_version PRIVATE PACKAGE_VERSION="${bufmap_VERSION}")
if(TARGET bufmap::uring)
  foreach(target release_c_pool release_cpp_pool)
    target_link_libraries(${target} PRIVATE bufmap::uring)
    target_compile_definitions(${target} PRIVATE WITH_URING)
  endforeach()
endif()
if(TARGET bufmap::numa)
  release_program(c_numa bufmap::numa c_numa.c)
  release_program(cpp_numa bufmap::numa cpp_numa.cpp)
endif()

if(BUFMAP_BUILD_BENCH AND BUFMAP_BUILD_TOOLS AND NOT BUFMAP_BENCH_SUITES)
  add_test(NAME release.commands
    COMMAND ${BUFMAP_BENCH_PYTHON} -B -m pytest -q -p no:cacheprovider
            ${CMAKE_CURRENT_SOURCE_DIR}/test_commands.py)
  set_tests_properties(release.commands PROPERTIES LABELS release TIMEOUT 300 ENVIRONMENT
    "BENCH_TREE=${bufmap_BINARY_DIR}/bench;INSPECT=$<TARGET_FILE:bufmap_inspect>")
endif()
