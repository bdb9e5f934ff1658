bufmap_add_suite(tps INTERNAL
  SOURCES contenders.cpp database.cpp fit.cpp main.cpp placement.cpp presets.cpp
  LIBRARIES bufmap::numa)
