# Each fault compiles a few of the core's units again, and most of a unit is the standard headers.
foreach(target bufmap bufmap_observed)
  cmake_language(EVAL CODE "cmake_language(DEFER CALL target_precompile_headers ${target} PRIVATE
    <algorithm> <array> <atomic> <bit> <chrono> <memory> <optional> <span> <string_view>)")
endforeach()
