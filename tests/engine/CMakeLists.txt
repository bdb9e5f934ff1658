bufmap_add_test(engine_test LABEL examples SOURCES crash_test.cpp descent_test.cpp)
target_include_directories(engine_test PRIVATE ${PROJECT_SOURCE_DIR}/docs/examples)
