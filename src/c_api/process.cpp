#include <bufmap/process.hpp>

#include "c_api/bridge.hpp"

uint64_t bufmap_process_id(void) { return bufmap::process_id(); }

int bufmap_declare_dead(uint64_t process) {
  return bufmap::detail::to_code(bufmap::declare_dead(process));
}

void bufmap_supervise_children(void) { bufmap::supervise_children(); }
