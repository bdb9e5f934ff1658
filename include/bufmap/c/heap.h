/** @file
 * A lock-free allocator in shared memory. See docs/memory.md.
 *
 * Given a null pointer, a function that can return an error returns BUFMAP_E_NULL_ARGUMENT.
 */
#ifndef BUFMAP_C_HEAP_H
#define BUFMAP_C_HEAP_H

#include <bufmap/c/segment.h>
#include <bufmap/c/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BUFMAP_HEAP_MAX_CAPACITY (1UL << 40)
#define BUFMAP_HEAP_MAX_ALIGNMENT 4096 /**< no more holds wherever the memory is mapped */
/** A death inside a call loses at most this, or the call's own block if that is larger. */
#define BUFMAP_HEAP_LEAK_BYTES 16384

/** A heap, where this process has it. Threads and forked children may share the pointer, and it
 * needs no closing. */
typedef struct bufmap_heap bufmap_heap;

/** The bytes that a heap with `capacity` bytes of blocks needs, or 0 past the limits. */
BUFMAP_API size_t bufmap_heap_bytes(size_t capacity);

/** Builds an empty heap. `memory` is 128-byte aligned and need not be zeroed. */
BUFMAP_API int bufmap_heap_create(void* memory, size_t bytes, size_t capacity, bufmap_heap** heap);

BUFMAP_API int bufmap_heap_open(void* memory, size_t bytes, bufmap_heap** heap);

/** Finds or creates a heap in a segment. One that exists must have the same capacity. */
BUFMAP_API int bufmap_heap_place(bufmap_segment* segment, const char* name, size_t capacity,
                                 bufmap_heap** heap);

/** A block that is not zeroed, or BUFMAP_E_SEGMENT_FULL. `alignment` is a power of two; every block
 * is aligned to at least 16. */
BUFMAP_API int bufmap_heap_allocate(bufmap_heap* heap, size_t size, size_t alignment, void** block);

/** Frees a block that any process allocated. Accepts a NULL block. It aborts on a pointer that is
 * no allocated block of this heap. */
BUFMAP_API void bufmap_heap_deallocate(bufmap_heap* heap, void* block);

/** A name for `address`, which is in the heap, that holds in every process. NULL is 0. */
BUFMAP_API uint64_t bufmap_heap_offset_of(const bufmap_heap* heap, const void* address);

/** The inverse of bufmap_heap_offset_of. NULL for an offset that is outside the heap's blocks. */
BUFMAP_API void* bufmap_heap_address_of(const bufmap_heap* heap, uint64_t offset);

/** Exact while nobody allocates or frees, and approximate otherwise. */
typedef struct bufmap_heap_stats {
  uint64_t capacity;
  uint64_t blocks;
  uint64_t allocated_bytes;    /**< in blocks, whose sizes are rounded up */
  uint64_t free_bytes;         /**< that a block of any size may take; the rest is in slabs */
  uint64_t largest_free_bytes; /**< in one piece */
  uint64_t lost_bytes;         /**< that a client, dead or still running, is moving between uses */
  uint64_t reserved[4];
} bufmap_heap_stats;

/** Scans the heap. It writes nothing, so read-only memory will do. */
BUFMAP_API int bufmap_heap_get_stats(const bufmap_heap* heap, bufmap_heap_stats* stats);

/** Checks the invariants, writing nothing. No client may be running in the heap; stopped and dead
 * ones do no harm. */
BUFMAP_API int bufmap_heap_check(const bufmap_heap* heap);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_HEAP_H */
