# The patch is source that a server's own build compiles, so it is only installed.
if(BUFMAP_INSTALL)
  install(FILES bufmap_table.c bufmap_pin.h bufmap_guess.h bufmap_prefetch.h bufmap_miss.h
    bufmap_clock.h reviewed.json
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bufmap/postgres)
  install(PROGRAMS patch.py DESTINATION ${CMAKE_INSTALL_DATADIR}/bufmap/postgres)
endif()

set(BUFMAP_PG_CONFIG "" CACHE STRING "Build the extension for the server with this pg_config")
if(BUFMAP_PG_CONFIG)
  add_subdirectory(extension)
endif()
