/** @file
 * How a buffer pool writes: hooks, log positions, the cleaner, checkpoints and new pages. See
 * docs/pool_io.md.
 *
 * Given a null pointer, a function that can return an error returns BUFMAP_E_NULL_ARGUMENT. Given a
 * client that was inherited through fork(), it returns BUFMAP_E_INHERITED.
 */
#ifndef BUFMAP_C_POOL_IO_H
#define BUFMAP_C_POOL_IO_H

#include <bufmap/c/pool.h>
#include <bufmap/c/status.h>
#include <bufmap/c/tag.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** What a client calls as pages pass between the pool and the storage. Each may be NULL. A hook
 * must return, must not call the pool, and must not wait for a client that does. */
typedef struct bufmap_pool_hooks {
  void* context;
  /** Makes the log durable up to `position`, before a page with that position is written. Returns
   * BUFMAP_OK, or an error that stops the write, such as BUFMAP_E_LOG_FLUSH_FAILED. */
  int (*flush_log)(void* context, uint64_t position);
  /** Puts a checksum in `copy`, a private copy of the page, which is then written. */
  void (*checksum)(void* context, const bufmap_tag* tag, void* copy);
  /** Returns BUFMAP_OK if a page that was just read is sound. Otherwise the page is not cached, and
   * its reader gets BUFMAP_E_BAD_PAGE. A block that was added but never written is all zeros. */
  int (*verify)(void* context, const bufmap_tag* tag, const void* page);
  uint64_t reserved[4]; /**< Must be zero. */
} bufmap_pool_hooks;

/** Copies `*hooks` to the client. Any client may read or write any page, so all need the same
 * hooks: once one has set a hook, a client that would have to call it and lacks it gets
 * BUFMAP_E_MISSING_HOOK. */
BUFMAP_API int bufmap_pool_set_hooks(bufmap_pool_client* client, const bufmap_pool_hooks* hooks);

/** Records that the log describes a change of the page at `position`, and marks the page dirty.
 * The pool only compares positions, and zero means none. It needs the exclusive lock, under which
 * the page must have been marked dirty before the change was logged. */
BUFMAP_API int bufmap_page_set_log_position(bufmap_pool_client* client, const bufmap_page* page,
                                            uint64_t position);

/** Gives the oldest log position whose change is not yet written, or 0 if there is none. The
 * changes before it are durable once a later flush or checkpoint that syncs the whole storage has
 * succeeded. The client must hold no content lock. */
BUFMAP_API int bufmap_pool_oldest_log_position(bufmap_pool_client* client, uint64_t* position);

/** Writes up to `budget` of the dirty pages that are next to be evicted, and sets `*written`, after
 * an error too. It waits for no content lock and does not sync. */
BUFMAP_API int bufmap_pool_clean(bufmap_pool_client* client, size_t budget, size_t* written);

/** The same, but while there is nothing to write it sleeps, for up to `nanoseconds`. A miss that
 * meets a dirty victim wakes it. INT64_MAX never passes. */
BUFMAP_API int bufmap_pool_clean_for(bufmap_pool_client* client, size_t budget, int64_t nanoseconds,
                                     size_t* written);

/** As bufmap_pool_flush(), for the pages of one range, such as a relation or a single block. */
BUFMAP_API int bufmap_pool_flush_range(bufmap_pool_client* client, const bufmap_range* range);

/** What is synced after the pages of a range are written. */
enum {
  BUFMAP_SYNC_ALL = 0,   /**< The whole storage, as in a flush. */
  BUFMAP_SYNC_RANGE = 1, /**< Only the range's files, if the storage can tell them apart. */
  BUFMAP_SYNC_NONE = 2
};

/** As bufmap_pool_flush_range(), with a BUFMAP_SYNC_... value. */
BUFMAP_API int bufmap_pool_write_range(bufmap_pool_client* client, const bufmap_range* range,
                                       int sync);

/** A flush in steps. It is used with its client, by that client's thread, and must not be stepped
 * once that has detached. Between steps it holds nothing that another client needs. */
typedef struct bufmap_checkpoint bufmap_checkpoint;

/** Fixes the set of pages to write: those that are dirty now. */
BUFMAP_API int bufmap_checkpoint_begin(bufmap_pool_client* client, bufmap_checkpoint** checkpoint);

/** Deals with the next `budget` pages of the set, in file order, and syncs after the last. It sets
 * `*remaining`, which is zero only once every change made before the beginning is durable. After an
 * error, further steps try again. The client must hold no content lock. */
BUFMAP_API int bufmap_checkpoint_step(bufmap_checkpoint* checkpoint, size_t budget,
                                      size_t* remaining);

/** Frees a checkpoint. One that is unfinished is abandoned, and loses nothing. Accepts NULL. */
BUFMAP_API void bufmap_checkpoint_end(bufmap_checkpoint* checkpoint);

/** As bufmap_pool_extend(), for `count` consecutive blocks. `tag->block` becomes the first of them.
 * After an error no page is pinned. */
BUFMAP_API int bufmap_pool_extend_by(bufmap_pool_client* client, bufmap_tag* tag, size_t count,
                                     bufmap_page* pages);

/** Gets an existing block without reading it, to overwrite it. The page is all zeros, dirty, and
 * locked exclusively. */
BUFMAP_API int bufmap_pool_get_zeroed(bufmap_pool_client* client, const bufmap_tag* tag,
                                      bufmap_page* page);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_POOL_IO_H */
