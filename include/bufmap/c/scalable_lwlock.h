/** @file
 * The reader-writer lock whose readers share no cache line. See docs/lwlock.md.
 *
 * A client has at most one hold: taking a second, or releasing one that it lacks, aborts. Given a
 * null pointer, a function that can return an error returns BUFMAP_E_NULL_ARGUMENT; others abort.
 */
#ifndef BUFMAP_C_SCALABLE_LWLOCK_H
#define BUFMAP_C_SCALABLE_LWLOCK_H

#include <bufmap/c/lwlock.h>
#include <bufmap/c/segment.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BUFMAP_SCALABLE_LWLOCK_MAX_CLIENTS (1UL << 18)

/** An attachment to a lock. One thread uses it at a time, in the process that attached. */
typedef struct bufmap_scalable_lwlock_client bufmap_scalable_lwlock_client;

/** The bytes that a lock needs, or 0 when `max_clients` is past the limits. */
BUFMAP_API size_t bufmap_scalable_lwlock_bytes(size_t max_clients);

/** Builds an unlocked lock. `memory` is 128-byte aligned and need not be zeroed. */
BUFMAP_API int bufmap_scalable_lwlock_create(void* memory, size_t bytes, size_t max_clients);

/** Finds or creates a lock in a segment. `*memory` and `*bytes` are what attach takes. */
BUFMAP_API int bufmap_scalable_lwlock_place(bufmap_segment* segment, const char* name,
                                            size_t max_clients, void** memory, size_t* bytes);

/** Takes a free line, or else that of a dead process. */
BUFMAP_API int bufmap_scalable_lwlock_attach(void* memory, size_t bytes,
                                             bufmap_scalable_lwlock_client** client);

/** Frees the lines of dead processes and ends their shared holds. Returns how many, or an error. */
BUFMAP_API int bufmap_scalable_lwlock_recover(void* memory, size_t bytes);

/** Releases any hold, and frees the handle and its line. Accepts NULL. */
BUFMAP_API void bufmap_scalable_lwlock_detach(bufmap_scalable_lwlock_client* client);

/** While writers are rare, these two write nothing but the client's own line. */
BUFMAP_API void bufmap_scalable_lwlock_lock_shared(bufmap_scalable_lwlock_client* client);
BUFMAP_API void bufmap_scalable_lwlock_unlock_shared(bufmap_scalable_lwlock_client* client);
BUFMAP_API void bufmap_scalable_lwlock_lock(bufmap_scalable_lwlock_client* client);
BUFMAP_API void bufmap_scalable_lwlock_unlock(bufmap_scalable_lwlock_client* client);

/** Turns an exclusive hold into a shared one, with no writer in between. */
BUFMAP_API void bufmap_scalable_lwlock_downgrade(bufmap_scalable_lwlock_client* client);

/** True if the lock was taken. These never wait. */
BUFMAP_API bool bufmap_scalable_lwlock_try_lock_shared(bufmap_scalable_lwlock_client* client);
BUFMAP_API bool bufmap_scalable_lwlock_try_lock(bufmap_scalable_lwlock_client* client);

/** True if the lock was taken in time. A timeout that is not positive makes a single try. */
BUFMAP_API bool bufmap_scalable_lwlock_try_lock_shared_for(bufmap_scalable_lwlock_client* client,
                                                           int64_t nanoseconds);
BUFMAP_API bool bufmap_scalable_lwlock_try_lock_for(bufmap_scalable_lwlock_client* client,
                                                    int64_t nanoseconds);

/** How the client holds the lock: BUFMAP_LOCK_NONE, BUFMAP_LOCK_SHARED or BUFMAP_LOCK_EXCLUSIVE. */
BUFMAP_API int bufmap_scalable_lwlock_mode(const bufmap_scalable_lwlock_client* client);

/** Releases whatever hold there is, for error recovery. */
BUFMAP_API void bufmap_scalable_lwlock_release(bufmap_scalable_lwlock_client* client);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_SCALABLE_LWLOCK_H */
