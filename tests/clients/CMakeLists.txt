# These test the kernel's side of a client's lifetime, which an emulator does not pass on whole.
if(CMAKE_CROSSCOMPILING)
  return()
endif()

# A second copy of the library, as a plugin that links it statically has.
add_library(clients_plugin MODULE plugin.c)
bufmap_own_target(clients_plugin)
target_link_libraries(clients_plugin PRIVATE bufmap)

bufmap_add_test(clients_test LABEL clients OBSERVED
  SOURCES container_test.cpp fork_test.cpp lwlock_test.cpp procarray_test.cpp stall_test.cpp
    steps_test.cpp
  LIBRARIES ${CMAKE_DL_LIBS})
target_compile_definitions(clients_test PRIVATE PLUGIN="$<TARGET_FILE:clients_plugin>")
add_dependencies(clients_test clients_plugin)
