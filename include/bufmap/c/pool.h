/** @file
 * The buffer pool: pages cached in shared memory, for threads and processes. See docs/pool.md.
 *
 * Given a null pointer, a function that can return an error returns BUFMAP_E_NULL_ARGUMENT.
 */
#ifndef BUFMAP_C_POOL_H
#define BUFMAP_C_POOL_H

#include <bufmap/c/lwlock.h>
#include <bufmap/c/segment.h>
#include <bufmap/c/status.h>
#include <bufmap/c/storage.h>
#include <bufmap/c/tag.h>

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BUFMAP_POOL_MAX_PINS (1UL << 21) /**< that one client holds at once */
#define BUFMAP_POOL_MAX_HOT_AFTER 1023u
#define BUFMAP_POOL_NEVER_HOT 0xFFFFFFFFu
#define BUFMAP_POOL_MAX_HOST_BYTES 64u

/** NULL, or a zeroed struct, means the defaults. */
typedef struct bufmap_pool_options {
  uint32_t page_size; /**< A power of two from 512 to 65536. The default is 8192. */
  /** The reads in a row after which a page's readers write no shared memory, or
   * BUFMAP_POOL_NEVER_HOT. The default is 16 + max_clients, up to BUFMAP_POOL_MAX_HOT_AFTER. */
  uint32_t hot_after;
  uint64_t seed; /**< Varies the hash. Make it random if others can choose the tags. */
  /** The size of each page's bufmap_page_host_data(): a multiple of 8, up to
   * BUFMAP_POOL_MAX_HOST_BYTES. */
  uint64_t host_bytes;
  uint64_t reserved[3]; /**< Must be zero. */
} bufmap_pool_options;

/** An attachment to a pool. One thread uses it at a time, in the process that attached. */
typedef struct bufmap_pool_client bufmap_pool_client;

/** One pin of a page. It belongs to the client that took it. Only the pool changes its fields. It
 * may be copied, but a call that releases it or changes its lock outdates the other copies. Given
 * such a copy, or another client's page, a function aborts before it changes anything. */
typedef struct bufmap_page {
  void* data;     /**< Read it under either lock. NULL when nothing is pinned. */
  int32_t buffer; /**< The buffer's id. */
  uint8_t lock;   /**< The BUFMAP_LOCK_... mode in which the content lock is held. */
  uint8_t opaque[3];
} bufmap_page;

/** One version of a page, for optimistic reads. It holds nothing, and needs no release. */
typedef struct bufmap_page_view {
  uint64_t version;
  int32_t buffer; /**< The buffer's id. */
  uint32_t pool;  /**< A client of another pool refuses the view, with BUFMAP_E_NOT_CACHED. */
} bufmap_page_view;

/** The flags of a bufmap_cached_page. */
enum {
  BUFMAP_PAGE_DIRTY = 1,     /**< It must be written before it leaves. */
  BUFMAP_PAGE_WRITING = 2,   /**< A write of it is in progress. */
  BUFMAP_PAGE_EXCLUSIVE = 4, /**< A writer has its lock, or is next. */
  BUFMAP_PAGE_HOT = 8        /**< Its readers write no shared memory. */
};

/** A page in the pool, at one moment. */
typedef struct bufmap_cached_page {
  bufmap_tag tag;
  int32_t buffer;
  uint32_t flags; /**< BUFMAP_PAGE_... */
  uint32_t pins;
  uint32_t readers; /**< holders of the shared lock */
  uint32_t reserved[3];
} bufmap_cached_page;

/** What all clients have done since the pool was created. */
typedef struct bufmap_pool_counters {
  uint64_t hits, reads, evictions, retries; /**< As in bufmap_pool_stats. */
  uint64_t moves;                           /**< of pages to the buffers where a get looks first */
  uint64_t eviction_writes;   /**< pages written by a client that needed their buffers */
  uint64_t cleaner_writes;    /**< pages written by cleaner steps */
  uint64_t checkpoint_writes; /**< pages written by checkpoints and flushes */
  uint64_t lock_waits;        /**< times that a client waited for a content lock */
  uint64_t io_waits;          /**< times that it waited for another's read, write or eviction */
  uint64_t abandoned;         /**< 1 once a client's death has ended the pool */
  uint64_t reserved[5];
} bufmap_pool_counters;

/** Exact while no client is at work, and approximate otherwise. */
typedef struct bufmap_pool_stats {
  uint64_t buffers; /**< in use: fewer than at creation, after a shrink */
  uint64_t page_size, max_clients;
  uint64_t clients;   /**< slots in use, dead clients' included */
  uint64_t used;      /**< buffers that hold a page */
  uint64_t dirty;     /**< buffers whose page must be written before it leaves */
  uint64_t hot;       /**< buffers whose readers write no shared memory */
  uint64_t pins;      /**< held now, by all clients */
  uint64_t hits;      /**< This and the rest count from creation. */
  uint64_t reads;     /**< misses, each of which read storage */
  uint64_t writes;    /**< of dirty pages, by eviction or flush */
  uint64_t evictions; /**< pages that left to make room */
  uint64_t retries;   /**< lookups whose buffer was changing pages */
  uint64_t reserved[3];
} bufmap_pool_stats;

/** The bytes that a pool needs, or 0 when the arguments are past the limits. */
BUFMAP_API size_t bufmap_pool_bytes(size_t buffers, size_t max_clients,
                                    const bufmap_pool_options* options);

/** Builds an empty pool. `memory` is 128-byte aligned and need not be zeroed. */
BUFMAP_API int bufmap_pool_create(void* memory, size_t bytes, size_t buffers, size_t max_clients,
                                  const bufmap_pool_options* options);

/** Finds or creates a pool in a segment's region `name`, and gives its memory. */
BUFMAP_API int bufmap_pool_place(bufmap_segment* segment, const char* name, size_t buffers,
                                 size_t max_clients, const bufmap_pool_options* options,
                                 void** memory, size_t* bytes);

/** Takes a client slot. `*storage` is copied; its context must outlive the client. */
BUFMAP_API int bufmap_pool_attach(void* memory, size_t bytes, const bufmap_storage* storage,
                                  bufmap_pool_client** client);

/** Frees the handle and its slot; in a forked child, only the handle. It writes no page. The client
 * must have released its pages, or the process aborts. Accepts NULL. */
BUFMAP_API void bufmap_pool_detach(bufmap_pool_client* client);

/** Pins a page, reading it if need be, and takes its content lock in the BUFMAP_LOCK_... mode
 * `lock`. A client must not wait for the lock of a page that it has already locked. */
BUFMAP_API int bufmap_pool_get(bufmap_pool_client* client, const bufmap_tag* tag, int lock,
                               bufmap_page* page);

/** The same, but looks first in `buffer`, where the page was last seen. Any id will do. */
BUFMAP_API int bufmap_pool_get_recent(bufmap_pool_client* client, const bufmap_tag* tag,
                                      int32_t buffer, int lock, bufmap_page* page);

/** Pins the page of each tag, unlocked, with their cache misses overlapped. All or none. */
BUFMAP_API int bufmap_pool_get_batch(bufmap_pool_client* client, const bufmap_tag* tags,
                                     size_t count, bufmap_page* pages);

/** Begins an optimistic read. It never waits: it returns BUFMAP_E_NOT_CACHED, or
 * BUFMAP_E_PAGE_CHANGED while a writer has the page, and the caller then uses bufmap_pool_get. */
BUFMAP_API int bufmap_pool_view(bufmap_pool_client* client, const bufmap_tag* tag,
                                bufmap_page_view* view);

/** Copies `size` bytes from the page as it was when the view was taken. If the page has since been
 * locked exclusively or left its buffer, it zeroes them and returns BUFMAP_E_PAGE_CHANGED. With a
 * size of zero it only checks that. */
BUFMAP_API int bufmap_page_view_read(const bufmap_pool_client* client, const bufmap_page_view* view,
                                     size_t offset, void* bytes, size_t size);

/** The page of a view where it lies, or NULL if that is no view. Read it through bufmap_page_peek.
 * Until a later check has succeeded, those bytes may be anything: assume only that a page's size of
 * them can be read. */
BUFMAP_API const void* bufmap_page_view_data(const bufmap_pool_client* client,
                                             const bufmap_page_view* view);

/** Succeeds if all that was read so far came from the page as it was when the view was taken.
 * Otherwise it returns BUFMAP_E_PAGE_CHANGED. */
BUFMAP_API int bufmap_page_view_check(const bufmap_pool_client* client,
                                      const bufmap_page_view* view);

/** Pins the page of a view and locks it in the mode `lock`, if it is still as the view saw it.
 * It never waits: it returns BUFMAP_E_PAGE_CHANGED if the page has changed, or if that would need a
 * wait. */
BUFMAP_API int bufmap_page_view_lock(bufmap_pool_client* client, const bufmap_page_view* view,
                                     int lock, bufmap_page* page);

/** @cond */
BUFMAP_API void bufmap_detail_copy_unseen(void* to, const void* from, size_t size);
#if defined(__SANITIZE_THREAD__)
#define BUFMAP_DETAIL_COPY_RACILY bufmap_detail_copy_unseen
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define BUFMAP_DETAIL_COPY_RACILY bufmap_detail_copy_unseen
#endif
#endif
#ifndef BUFMAP_DETAIL_COPY_RACILY
#define BUFMAP_DETAIL_COPY_RACILY memcpy
#endif
/** @endcond */

/** Copies bytes from a viewed page, which a writer may be changing. It is a memcpy that
 * ThreadSanitizer does not report, and whose result the compiler does not fetch a second time. */
static inline void bufmap_page_peek(void* to, const void* from, size_t size) {
  BUFMAP_DETAIL_COPY_RACILY(to, from, size);
  __atomic_signal_fence(__ATOMIC_ACQUIRE);
}
#undef BUFMAP_DETAIL_COPY_RACILY

/** Pins `count` blocks from `first` on, unlocked, through the batch lookup. All or none. */
BUFMAP_API int bufmap_pool_get_range(bufmap_pool_client* client, const bufmap_tag* first,
                                     size_t count, bufmap_page* pages);

/** Makes this client's misses take turns in `buffers` buffers, or an eighth of the pool if that is
 * less, so that a bulk scan or load leaves the other pages alone. Zero ends that. */
BUFMAP_API int bufmap_pool_set_ring(bufmap_pool_client* client, size_t buffers);

/** Adds a page of zeros to the fork of `*tag`, creating the fork if need be, and sets `tag->block`.
 * The page is pinned and locked exclusively. */
BUFMAP_API int bufmap_pool_extend(bufmap_pool_client* client, bufmap_tag* tag, bufmap_page* page);

/** Counts the blocks of the fork that `fork` belongs to. One that does not exist has none. */
BUFMAP_API int bufmap_pool_size(bufmap_pool_client* client, const bufmap_tag* fork,
                                uint32_t* blocks);

/** Writes every dirty page and syncs the storage. After an error the pages are still dirty. The
 * client must hold no content lock. */
BUFMAP_API int bufmap_pool_flush(bufmap_pool_client* client);

/** Removes a database, a relation, a fork or the tail of a fork from the pool and the storage.
 * After an error the pool still has every page. The client must hold no content lock. */
BUFMAP_API int bufmap_pool_drop(bufmap_pool_client* client, const bufmap_range* range);

/** Drops all but the first `blocks` blocks of the fork that `fork` belongs to. */
BUFMAP_API int bufmap_pool_truncate(bufmap_pool_client* client, const bufmap_tag* fork,
                                    uint32_t blocks);

/** Removes any range of pages from the pool, dirty or not, and leaves the storage alone. After an
 * error, such as BUFMAP_E_PAGE_PINNED, the pool still has every page. The client must hold no
 * content lock. */
BUFMAP_API int bufmap_pool_forget(bufmap_pool_client* client, const bufmap_range* range);

/** The `host_bytes` that are the host's own beside a pinned page, aligned to 8. They are zeros when
 * the page enters the pool, stay with it until it leaves, and are never written to storage. Guard
 * them as the page's contents. NULL if the pool has none, or the page is empty or inherited. */
BUFMAP_API void* bufmap_page_host_data(const bufmap_pool_client* client, const bufmap_page* page);

/** Takes the content lock of a pinned, unlocked page, shared or exclusive. */
BUFMAP_API int bufmap_page_lock(bufmap_pool_client* client, bufmap_page* page, int lock);

/** Takes it in that mode if that needs no wait. Returns 1 if it did, 0 if not, or an error. */
BUFMAP_API int bufmap_page_try_lock(bufmap_pool_client* client, bufmap_page* page, int lock);

/** Takes it, or returns BUFMAP_E_TIMED_OUT. A timeout that is not positive makes a single try, and
 * INT64_MAX never passes. */
BUFMAP_API int bufmap_page_lock_for(bufmap_pool_client* client, bufmap_page* page, int lock,
                                    int64_t nanoseconds);

/** Takes the exclusive lock at a moment when this is the page's only pin. The timeout is as above.
 * Returns BUFMAP_E_PAGE_PINNED if another client is waiting for the same. */
BUFMAP_API int bufmap_page_lock_for_cleanup(bufmap_pool_client* client, bufmap_page* page,
                                            int64_t nanoseconds);

/** From shared to exclusive, if that needs no wait. Returns 1 if it did, 0 if the shared lock is
 * still held, or an error. */
BUFMAP_API int bufmap_page_try_upgrade(bufmap_pool_client* client, bufmap_page* page);

/** From exclusive to shared, with no writer in between. */
BUFMAP_API int bufmap_page_downgrade(bufmap_pool_client* client, bufmap_page* page);

/** Releases the content lock and keeps the pin. */
BUFMAP_API int bufmap_page_unlock(bufmap_pool_client* client, bufmap_page* page);

/** Call it under each exclusive lock in which the page changes, before or after the change. */
BUFMAP_API int bufmap_page_mark_dirty(bufmap_pool_client* client, const bufmap_page* page);

/** Marks the page dirty under either lock, after a change that readers may see or miss. Under the
 * shared lock, make that change with atomic operations. */
BUFMAP_API int bufmap_page_mark_hint(bufmap_pool_client* client, const bufmap_page* page);

/** Releases the lock, if held, and the pin. Accepts NULL, and a page that is not pinned. A forked
 * child's call on an inherited page leaves the parent's pin alone. */
BUFMAP_API void bufmap_page_release(bufmap_pool_client* client, bufmap_page* page);

/** Releases every pin and content lock of the client, and waits for its reads in flight, for an
 * error path that has lost its pages. It must come between two calls, never from a hook or the
 * storage. A page is left as it is. Its bufmap_page is outdated, and must not be released. */
BUFMAP_API int bufmap_pool_release_all(bufmap_pool_client* client);

/** Changes how many buffers are in use, from 1 to the number that the pool was created with. A
 * shrink evicts pages and gives their memory back. It stops at one that stays pinned for 200 ms
 * (BUFMAP_E_PAGE_PINNED) or cannot be written, and the statistics then have the size reached. */
BUFMAP_API int bufmap_pool_resize(bufmap_pool_client* client, size_t buffers);

/** Reads a line for each client slot, and no buffer. Read-only memory will do. */
BUFMAP_API int bufmap_pool_get_counters(const void* memory, size_t bytes,
                                        bufmap_pool_counters* counters);

/** Describes up to `count` cached pages, in the order of their buffers from `first` on, and returns
 * how many. A page that changes buffers meanwhile may be missed, or listed twice. Read-only memory
 * will do. */
BUFMAP_API int bufmap_pool_list(const void* memory, size_t bytes, int32_t first,
                                bufmap_cached_page* pages, size_t count);

/** Scans the pool. It needs no client and writes nothing, so read-only memory will do. */
BUFMAP_API int bufmap_pool_get_stats(const void* memory, size_t bytes, bufmap_pool_stats* stats);

/** Frees the slots of dead processes, and returns how many. Returns BUFMAP_E_CLIENT_DIED if one has
 * ever died holding something that cannot be taken back. */
BUFMAP_API int bufmap_pool_recover(void* memory, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_POOL_H */
