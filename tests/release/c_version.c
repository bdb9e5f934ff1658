/* The headers, the library and the CMake package give one version. */
#include <bufmap/bufmap.h>

#include <string.h>

#include "check.h"

#if BUFMAP_VERSION_MAJOR == 0 && BUFMAP_VERSION_MINOR < 2
#error "the preprocessor must be able to compare versions"
#endif

int main(void) {
  char headers[32];
  snprintf(headers, sizeof headers, "%d.%d.%d", BUFMAP_VERSION_MAJOR, BUFMAP_VERSION_MINOR,
           BUFMAP_VERSION_PATCH);
  CHECK(strcmp(bufmap_version(), headers) == 0);
  CHECK(strcmp(bufmap_version(), PACKAGE_VERSION) == 0);
  return 0;
}
