/** @file
 * The version of these headers, and that of the library in use. Every public header includes it.
 */
#ifndef BUFMAP_C_VERSION_H
#define BUFMAP_C_VERSION_H

/** Marks what the shared library exports. */
#define BUFMAP_API __attribute__((visibility("default")))

/* The build reads the project's version from these three lines. */
#define BUFMAP_VERSION_MAJOR 0
#define BUFMAP_VERSION_MINOR 3
#define BUFMAP_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif

/** The version of the library that the program runs with, as a static "MAJOR.MINOR.PATCH". */
BUFMAP_API const char* bufmap_version(void);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_VERSION_H */
