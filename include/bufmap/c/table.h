/** @file
 * The buffer table: a lock-free, linearizable map from tag to buffer id. See docs/table.md.
 *
 * Given a null pointer, a function that can return an error returns BUFMAP_E_NULL_ARGUMENT.
 */
#ifndef BUFMAP_C_TABLE_H
#define BUFMAP_C_TABLE_H

#include <bufmap/c/status.h>
#include <bufmap/c/tag.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BUFMAP_TABLE_MAX_CAPACITY (3UL << 27) /**< 3 TB of 8 KiB pages */
#define BUFMAP_TABLE_MAX_CLIENTS (1UL << 18)  /**< PostgreSQL's limit on backends */

/** NULL, or a zeroed struct, means the defaults. */
typedef struct bufmap_table_options {
  uint64_t seed;        /**< Varies the hash. Make it random if others can choose the tags. */
  uint64_t reserved[3]; /**< Must be zero. */
} bufmap_table_options;

/** An attachment to a table. One thread uses it at a time, in the process that attached. A forked
 * child's copy can only read: a write returns BUFMAP_E_INHERITED. */
typedef struct bufmap_client bufmap_client;

/** The bytes that a table needs, or 0 when the arguments are past the limits. */
BUFMAP_API size_t bufmap_table_bytes(size_t capacity, size_t max_clients,
                                     const bufmap_table_options* options);

/** Builds an empty table. `memory` is 128-byte aligned and need not be zeroed. */
BUFMAP_API int bufmap_table_create(void* memory, size_t bytes, size_t capacity, size_t max_clients,
                                   const bufmap_table_options* options);

/** The same for memory that is all zeros, such as a fresh mapping. It is faster, since it writes
 * only a header, and asks the kernel for the buckets' pages in one call. */
BUFMAP_API int bufmap_table_create_in_zeros(void* memory, size_t bytes, size_t capacity,
                                            size_t max_clients,
                                            const bufmap_table_options* options);

/** Takes a client slot. When none is free it first recovers those of dead processes. */
BUFMAP_API int bufmap_attach(void* memory, size_t bytes, bufmap_client** client);

/** Frees the handle and its slot. In a forked child it frees only the handle. Accepts NULL. */
BUFMAP_API void bufmap_detach(bufmap_client* client);

/** The buffer id, or BUFMAP_NONE. The answer can be stale: pin, check the buffer's tag, retry. */
BUFMAP_API int32_t bufmap_lookup(bufmap_client* client, const bufmap_tag* tag);

/** `count` lookups whose cache misses overlap. Each is atomic; the batch is not. */
BUFMAP_API void bufmap_lookup_batch(bufmap_client* client, const bufmap_tag* tags, size_t count,
                                    int32_t* buffers);

/** A faster lookup that may be wrong either way: it may miss a tag that is present, or give an id
 * that was inserted for another. Pin the buffer and check its tag, and fall back on
 * bufmap_lookup(). It usually reads 32 bytes of a small array, writes nothing, and orders no other
 * access to memory. */
BUFMAP_API int32_t bufmap_lookup_hint(bufmap_client* client, const bufmap_tag* tag);

/** `count` hints whose cache misses overlap. */
BUFMAP_API void bufmap_lookup_hint_batch(bufmap_client* client, const bufmap_tag* tags,
                                         size_t count, int32_t* buffers);

/** BUFMAP_NONE when inserted, the id already mapped when the tag is present, else an error. */
BUFMAP_API int32_t bufmap_insert(bufmap_client* client, const bufmap_tag* tag, int32_t buffer);

/** Maps the tag to `desired` only if it maps to `expected`, in one step, so that no lookup finds it
 * absent. Returns the id that it mapped to, which is `expected` exactly when it was replaced; or
 * BUFMAP_NONE; or an error. */
BUFMAP_API int32_t bufmap_replace(bufmap_client* client, const bufmap_tag* tag, int32_t expected,
                                  int32_t desired);

/** The id that was removed, or BUFMAP_NONE. */
BUFMAP_API int32_t bufmap_erase(bufmap_client* client, const bufmap_tag* tag);

/** Erases the tag only if it maps to `buffer`. Returns the id that it mapped to, which is `buffer`
 * exactly when it was erased; or BUFMAP_NONE; or an error. */
BUFMAP_API int32_t bufmap_erase_if(bufmap_client* client, const bufmap_tag* tag, int32_t buffer);

/** Returns 0 to go on. It may use the client, and may erase or insert. */
typedef int (*bufmap_visitor)(void* context, const bufmap_tag* tag, int32_t buffer);

/** Calls `visitor` exactly once for each entry that is present throughout. Entries that come or go
 * meanwhile may be seen or missed. Returns the visitor's first result that is not 0, else 0. */
BUFMAP_API int bufmap_visit(bufmap_client* client, bufmap_visitor visitor, void* context);

/** Erases every entry in `range` that is present throughout. Returns how many, or an error. */
BUFMAP_API int64_t bufmap_erase_range(bufmap_client* client, const bufmap_range* range);

enum { BUFMAP_TABLE_CHAIN_LENGTHS = 16 };

/** Exact while nobody writes, and approximate otherwise. */
typedef struct bufmap_table_stats {
  uint64_t capacity, max_clients;
  uint64_t size;    /**< entries */
  uint64_t clients; /**< slots in use, dead clients' included */
  uint64_t buckets;
  uint64_t overflowed;    /**< entries that lie outside their bucket's own memory */
  uint64_t longest_chain; /**< the most entries in one bucket */
  /** Buckets by their number of entries. The last counts all longer ones too. */
  uint64_t chain_lengths[BUFMAP_TABLE_CHAIN_LENGTHS];
  uint64_t retries;       /**< times that an operation started again, since creation */
  uint64_t retired;       /**< nodes that hold no entry and are not yet free */
  uint64_t retired_limit; /**< the bound on `retired`, however long clients stall */
  uint64_t reserved[4];
} bufmap_table_stats;

/** Scans the table. It needs no client and writes nothing, so read-only memory will do. */
BUFMAP_API int bufmap_table_get_stats(const void* memory, size_t bytes, bufmap_table_stats* stats);

/** Checks the table's invariants, writing nothing. It is safe beside writers, and sees the most
 * without them. On BUFMAP_E_CORRUPT, `*problem` (if given) is a static description. */
BUFMAP_API int bufmap_table_check(const void* memory, size_t bytes, const char** problem);

/** Recovers the slots, hazards and nodes of dead processes. Returns how many slots, or an error. */
BUFMAP_API int bufmap_table_recover(void* memory, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_TABLE_H */
