/** @file
 * Reading pages ahead of their use: streams, prefetches, and a get that never waits for I/O. See
 * docs/reading.md.
 *
 * Given a null pointer, a function that can return an error returns BUFMAP_E_NULL_ARGUMENT. Given a
 * client or a stream that was inherited through fork(), it returns BUFMAP_E_INHERITED.
 */
#ifndef BUFMAP_C_READ_STREAM_H
#define BUFMAP_C_READ_STREAM_H

#include <bufmap/c/pool.h>
#include <bufmap/c/status.h>
#include <bufmap/c/tag.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The most reads that one client has in flight. */
#define BUFMAP_READ_STREAM_MAX_DEPTH 64u

/** Pins a page, unlocked, if that needs no I/O and no wait for any. Otherwise it returns
 * BUFMAP_E_NOT_CACHED. It first completes this client's reads that have ended. */
BUFMAP_API int bufmap_pool_try_get(bufmap_pool_client* client, const bufmap_tag* tag,
                                   bufmap_page* page);

/** Starts to read those of `count` blocks from `first` on that are not cached. It is a hint: it
 * stops when buffers are short, and leaves a page's error to whoever gets the page. If the storage
 * has no queue, it reads them before it returns. */
BUFMAP_API int bufmap_pool_prefetch(bufmap_pool_client* client, const bufmap_tag* first,
                                    size_t count);

/** For an event loop. Completes this client's reads that have ended, and returns how many are still
 * in flight. `*descriptor` polls as readable once one of those has ended, or is -1 if the storage
 * has none. It is the same until the client detaches, and must only be polled. */
BUFMAP_API int bufmap_pool_poll_reads(bufmap_pool_client* client, int* descriptor);

/** A queue of blocks that are read ahead of their turn. It is used with its client, by that
 * client's thread. Once that has detached, it can only be closed. No other call waits for it. */
typedef struct bufmap_read_stream bufmap_read_stream;

/** Opens an empty stream that is up to `depth` reads ahead. Zero means 16. */
BUFMAP_API int bufmap_read_stream_open(bufmap_pool_client* client, uint32_t depth,
                                       bufmap_read_stream** stream);

/** Names `count` more blocks, from `first` on, and reads nothing yet. Blocks may come in any order,
 * and more than once. After an error none of them is named. */
BUFMAP_API int bufmap_read_stream_add(bufmap_read_stream* stream, const bufmap_tag* first,
                                      size_t count);

/** As bufmap_pool_get(), for the next block that was named. Returns BUFMAP_NONE if there is none.
 * After a block's error the stream goes on with the next block. `tag`, unless NULL, gets the
 * block's tag, after such an error too. */
BUFMAP_API int bufmap_read_stream_next(bufmap_read_stream* stream, int lock, bufmap_tag* tag,
                                       bufmap_page* page);

/** Waits for the client's reads in flight, and frees the stream; in a forked child, it only frees
 * it. The pages that it handed out stay pinned. Accepts NULL. */
BUFMAP_API void bufmap_read_stream_close(bufmap_read_stream* stream);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_READ_STREAM_H */
