# Settings that bufmap's own targets share.

# Before 2.34, glibc has shm_open in librt.
include(CheckSymbolExists)
check_symbol_exists(shm_open sys/mman.h BUFMAP_LIBC_HAS_SHM_OPEN)

# The language standards and warnings. None of it reaches a user's targets.
function(bufmap_own_target target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF C_STANDARD 11)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion
    $<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>
    $<$<BOOL:${BUFMAP_WERROR}>:-Werror>)
  # In a unity build GCC takes each source for a header, and warns of its private types.
  set(unity $<BOOL:$<TARGET_PROPERTY:UNITY_BUILD>>)
  target_compile_options(${target} PRIVATE
    $<$<AND:$<COMPILE_LANG_AND_ID:CXX,GNU>,${unity}>:-Wno-subobject-linkage>)
endfunction()

# A build of the core. Without exceptions, RTTI or guarded statics it needs only libc.
function(bufmap_core_library target)
  add_library(${target} ${ARGN})
  bufmap_own_target(${target})
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE ${PROJECT_SOURCE_DIR}/src)
  # A user's project may enable only C, and CMake would then refuse a C++ feature.
  target_compile_features(${target} INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
  target_compile_options(${target} PRIVATE -fno-exceptions -fno-rtti -fno-threadsafe-statics)
  target_compile_definitions(${target} PUBLIC
    $<$<OR:$<CONFIG:Debug>,$<BOOL:${BUFMAP_DEBUG_CHECKS}>>:BUFMAP_DEBUG_CHECKS>)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    UNITY_BUILD_MODE GROUP)
  if(NOT BUFMAP_LIBC_HAS_SHM_OPEN)
    target_link_libraries(${target} PRIVATE rt)
  endif()
  # Under CMAKE_UNITY_BUILD, each layer is one unit.
  foreach(source IN LISTS ARGN)
    get_filename_component(path ${source} ABSOLUTE)
    if(path MATCHES "/src/([a-z_]+)/(process/)?[^/]+\\.cpp$")
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
    endif()
  endforeach()
endfunction()

# A library that users link as bufmap::<name>. A minor release may change the ABI.
function(bufmap_public_library target name)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} DEFINE_SYMBOL ""
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  if(BUILD_SHARED_LIBS)
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    # A C program that loads the core must not need libgcc_s.
    target_link_options(${target} PRIVATE
      -static-libgcc LINKER:--as-needed "LINKER:--version-script=${exports}")
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${exports})
  endif()
endfunction()

# Each is in src/<name>, has the option BUFMAP_BUILD_<NAME>, and has headers named <name>*.
set(bufmap_optional_libraries numa uring)

# bufmap_optional_library(<name> DESCRIPTION <text> REQUIRES <pkg-config module>...
#                         DEBIAN <package>... SOURCES <file>...)
#
# Defines bufmap::<name>, a library on top of the core. The install rules read its properties.
function(bufmap_optional_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" DESCRIPTION "REQUIRES;DEBIAN;SOURCES")
  set(target bufmap_${name})
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(${target}_deps REQUIRED IMPORTED_TARGET ${arg_REQUIRES})

  bufmap_core_library(${target} ${arg_SOURCES})
  bufmap_public_library(${target} ${name})
  add_library(bufmap::${name} ALIAS ${target})
  target_link_libraries(${target} PUBLIC bufmap PRIVATE PkgConfig::${target}_deps)
  list(TRANSFORM arg_REQUIRES REPLACE ">=.*" "")
  set_target_properties(${target} PROPERTIES BUFMAP_DESCRIPTION "${arg_DESCRIPTION}"
    BUFMAP_REQUIRES "${arg_REQUIRES}" BUFMAP_DEBIAN "${arg_DEBIAN}")
endfunction()
