# A user's C++ project, on an installed bufmap. It sets no standard: the package must.
cmake_minimum_required(VERSION 3.22)
project(consumer C CXX)

find_package(bufmap 0.2 REQUIRED COMPONENTS numa uring)
enable_testing()
add_subdirectory(../../../docs/examples examples)

foreach(name numa uring)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE bufmap::${name})
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# Each public header, alone and twice, and then all together.
# Warnings in a system header would be hidden.
get_target_property(include bufmap::bufmap INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB headers RELATIVE ${include}
  ${include}/bufmap/*.h ${include}/bufmap/*.hpp ${include}/bufmap/c/*.h)
add_library(headers OBJECT EXCLUDE_FROM_ALL)
foreach(header IN LISTS headers)
  string(REPLACE .h .c source ${header})  # And so .hpp becomes .cpp.
  file(CONFIGURE OUTPUT ${source} CONTENT "#include <${header}>\n#include <${header}>\n")
  target_sources(headers PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${source})
  string(APPEND together "#include <${header}>\n")
endforeach()
file(CONFIGURE OUTPUT together.cpp CONTENT "${together}")
target_sources(headers PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/together.cpp)
target_link_libraries(headers PRIVATE bufmap::bufmap)
target_compile_options(headers PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
set_target_properties(headers PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF NO_SYSTEM_FROM_IMPORTED ON)
