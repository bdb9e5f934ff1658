/** @file
 * Hazard pointers for your own lock-free structures, in shared memory. See docs/hazard.md.
 *
 * An object is any 64-bit value but zero. Functions that return void take no null pointer.
 */
#ifndef BUFMAP_C_HAZARD_H
#define BUFMAP_C_HAZARD_H

#include <bufmap/c/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BUFMAP_HAZARD_MAX_CLIENTS (1UL << 18)
#define BUFMAP_HAZARD_GUARDS_PER_CLIENT 8
/** Times max_clients, the most objects that wait to be reclaimed, however long clients stall. */
#define BUFMAP_HAZARD_GARBAGE_PER_CLIENT 64

/** An attachment to a domain. One thread uses it at a time, in the process that attached. */
typedef struct bufmap_hazard_client bufmap_hazard_client;

/** Keeps one object at a time from being reclaimed. It belongs to its client. */
typedef struct bufmap_hazard_guard bufmap_hazard_guard;

/** Frees an object that any client retired. It must not use the domain. */
typedef void (*bufmap_hazard_reclaimer)(void* context, uint64_t object);

/** The bytes that a domain needs, or 0 when `max_clients` is past the limits. */
BUFMAP_API size_t bufmap_hazard_bytes(size_t max_clients);

/** Builds a domain. `memory` is 128-byte aligned and need not be zeroed. */
BUFMAP_API int bufmap_hazard_create(void* memory, size_t bytes, size_t max_clients);

/** Takes a client slot. When none is free it first recovers those of dead processes. */
BUFMAP_API int bufmap_hazard_attach(void* memory, size_t bytes, bufmap_hazard_reclaimer reclaim,
                                    void* context, bufmap_hazard_client** client);

/** Releases the client's guards, collects, and frees the handle and its slot. In a forked child
 * it frees only the handle. Accepts NULL. */
BUFMAP_API void bufmap_hazard_detach(bufmap_hazard_client* client);

/** One of the client's guards, or BUFMAP_E_TOO_MANY_GUARDS. */
BUFMAP_API int bufmap_hazard_acquire_guard(bufmap_hazard_client* client,
                                           bufmap_hazard_guard** guard);
BUFMAP_API void bufmap_hazard_release_guard(bufmap_hazard_guard* guard);

/** Protects and returns the object in `*source`, a word that all clients access atomically and that
 * no longer holds an object once it is retired. */
BUFMAP_API uint64_t bufmap_hazard_protect(bufmap_hazard_guard* guard, const uint64_t* source);

/** Names `object`. It is protected only if the caller then finds it still reachable. */
BUFMAP_API void bufmap_hazard_set(bufmap_hazard_guard* guard, uint64_t object);
BUFMAP_API void bufmap_hazard_reset(bufmap_hazard_guard* guard);

/** Hands over an object that can no longer be reached. It never waits for a guard. */
BUFMAP_API int bufmap_hazard_retire(bufmap_hazard_client* client, uint64_t object);

/** Reclaims now all that it can: what this client retired, and what guards have let go of. */
BUFMAP_API void bufmap_hazard_collect(bufmap_hazard_client* client);

/** How many objects wait to be reclaimed, or an error. */
BUFMAP_API int64_t bufmap_hazard_retired(const void* memory, size_t bytes);

/** Recovers the slots, guards and objects of dead processes. Returns how many slots, or an error.
 */
BUFMAP_API int bufmap_hazard_recover(void* memory, size_t bytes, bufmap_hazard_reclaimer reclaim,
                                     void* context);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_HAZARD_H */
