/** @file
 * Declaring a client's process dead, where bufmap cannot tell by itself. See docs/clients.md.
 */
#ifndef BUFMAP_C_PROCESS_H
#define BUFMAP_C_PROCESS_H

#include <bufmap/c/status.h>

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BUFMAP_MAX_DECLARED_DEAD 1024 /**< A process remembers its last this many declarations. */

/** The name under which the calling process holds client slots. It means the same in every
 * container, so a client can hand it to its supervisor. */
BUFMAP_API uint64_t bufmap_process_id(void);

/** Makes the caller's later recoveries, of any structure, take that process for dead wherever they
 * cannot tell. It must really have ended. Fails with BUFMAP_E_BAD_PROCESS for a plain pid or the
 * caller's own id. */
BUFMAP_API int bufmap_declare_dead(uint64_t process);

/** The processes that the caller forks from now on, and their descendants, attach without reading
 * /proc. Outside a named segment they then count as alive until they are declared dead. */
BUFMAP_API void bufmap_supervise_children(void);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_PROCESS_H */
