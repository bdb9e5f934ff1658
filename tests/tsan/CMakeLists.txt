# A user's program, built with ThreadSanitizer, against the library built without it.
if(CMAKE_CROSSCOMPILING OR CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()
include(CheckLinkerFlag)
check_linker_flag(CXX -fsanitize=thread BUFMAP_HAS_TSAN)
if(NOT BUFMAP_HAS_TSAN)
  message(WARNING "The test of a sanitized user is left out: the compiler has no ThreadSanitizer")
  return()
endif()

add_executable(sanitized_user user.cpp)
bufmap_own_target(sanitized_user)
target_include_directories(sanitized_user PRIVATE
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(sanitized_user PRIVATE bufmap Threads::Threads)
target_compile_options(sanitized_user PRIVATE
  -O0 -fsanitize=thread $<$<CXX_COMPILER_ID:Clang>:-Wno-thread-safety>)
target_link_options(sanitized_user PRIVATE -fsanitize=thread)

# Each must print its own verdict, so that an abort at start-up is never a pass.
function(sanitized_user_test name verdict)
  add_test(NAME SanitizedUser.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND bash -c "source cmake/build.sh && without_aslr '$<TARGET_FILE:sanitized_user>' ${name}")
  set_tests_properties(SanitizedUser.${name} PROPERTIES LABELS tsan TIMEOUT 60
    ENVIRONMENT TSAN_OPTIONS=halt_on_error=1 PASS_REGULAR_EXPRESSION ${verdict})
endfunction()

foreach(name CompactLock CompactLockInC ScalableLock RestoredBias HazardDomain Table Heap Pool
             HotPage Views ProcArray GroupCommit Horizon Slru)
  sanitized_user_test(${name} "no report")
endforeach()
foreach(name RaceWithoutLock RaceUnderCompactLock RaceUnderScalableLock RaceInView)
  sanitized_user_test(${name} "ThreadSanitizer: data race")
endforeach()
