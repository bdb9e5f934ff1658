bufmap_add_test(segment_test LABEL segment
  SOURCES c_api_test.cpp cgroup_test.cpp huge_pages_test.cpp region_test.cpp segment_test.cpp)
bufmap_add_test(segment_steps_test LABEL segment OBSERVED SOURCES steps_test.cpp)

add_executable(segment_visitor visitor.c)
bufmap_own_target(segment_visitor)
target_link_libraries(segment_visitor PRIVATE bufmap)
add_dependencies(segment_test segment_visitor)
string(JOIN "\",\"" command ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:segment_visitor>)
target_compile_definitions(segment_test PRIVATE "VISITOR_COMMAND=\"${command}\"")
