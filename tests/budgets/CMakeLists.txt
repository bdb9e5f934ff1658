if(CMAKE_CROSSCOMPILING OR CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()
find_program(BUFMAP_VALGRIND valgrind)
find_program(BUFMAP_PYTHON python3 HINTS /usr/bin)
if(NOT BUFMAP_VALGRIND OR NOT BUFMAP_PYTHON)
  message(WARNING "The test of the budgets is left out: it needs valgrind and Python")
  return()
endif()

add_executable(budgeted_calls main.cpp pool.cpp sync.cpp table.cpp transactions.cpp)
bufmap_own_target(budgeted_calls)
target_link_libraries(budgeted_calls PRIVATE bufmap)
# In one unit, a change to one structure would alter what is inlined for the others.
set_target_properties(budgeted_calls PROPERTIES UNITY_BUILD OFF)
if(NOT CMAKE_BUILD_TYPE STREQUAL Release)
  set_target_properties(budgeted_calls PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

set(build ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}
  ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE})
foreach(option CMAKE_UNITY_BUILD CMAKE_INTERPROCEDURAL_OPTIMIZATION BUILD_SHARED_LIBS
               BUFMAP_DEBUG_CHECKS)
  if(${option})
    list(APPEND build ${option})
  endif()
endforeach()
list(JOIN build " " build)
set(check ${BUFMAP_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/check.py --valgrind ${BUFMAP_VALGRIND}
  --build ${build} $<TARGET_FILE:budgeted_calls>)

add_test(NAME Budgets.Hold COMMAND ${check})
set_tests_properties(Budgets.Hold PROPERTIES LABELS budgets TIMEOUT 300 SKIP_RETURN_CODE 77)
add_custom_target(budgets COMMAND ${check} --update --profiles ${CMAKE_CURRENT_BINARY_DIR}/profiles
  USES_TERMINAL VERBATIM)

add_test(NAME Budgets.Rules COMMAND ${BUFMAP_PYTHON} -B -m pytest -q -p no:cacheprovider
  ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(Budgets.Rules PROPERTIES LABELS budgets TIMEOUT 60)
