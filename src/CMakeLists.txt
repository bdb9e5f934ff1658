file(GLOB sources CONFIGURE_DEPENDS os/*.cpp os/process/*.cpp memory/*.cpp sync/*.cpp table/*.cpp
  storage/*.cpp pool/*.cpp slru/*.cpp procarray/*.cpp c_api/*.cpp)

bufmap_core_library(bufmap ${sources})
add_library(bufmap::bufmap ALIAS bufmap)

# For the benchmarks that call functions which a shared library hides. Never installed.
if(BUILD_SHARED_LIBS AND BUFMAP_BUILD_BENCH)
  bufmap_core_library(bufmap_internal STATIC EXCLUDE_FROM_ALL ${sources})
elseif(BUFMAP_BUILD_BENCH)
  add_library(bufmap_internal ALIAS bufmap)
endif()

foreach(name IN LISTS bufmap_optional_libraries)
  string(TOUPPER ${name} option)
  if(BUFMAP_BUILD_${option})
    add_subdirectory(${name})
  endif()
endforeach()
if(BUFMAP_BUILD_TOOLS)
  add_subdirectory(inspect)
endif()
add_subdirectory(postgres)
