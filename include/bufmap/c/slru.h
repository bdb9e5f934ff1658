/** @file
 * The SLRU: a cache of numbered pages over segment files, in 8-way banks. See docs/slru.md.
 *
 * Given a null pointer, a function that can return an error returns BUFMAP_E_NULL_ARGUMENT.
 */
#ifndef BUFMAP_C_SLRU_H
#define BUFMAP_C_SLRU_H

#include <bufmap/c/segment.h>
#include <bufmap/c/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BUFMAP_SLRU_MAX_BUFFERS (1UL << 20)

/* As a macro, bindgen would take it for -2. */
__extension__ enum { BUFMAP_SLRU_MAX_PAGE = UINT64_MAX - 1 };

enum {
  BUFMAP_SLRU_BANK_BUFFERS = 8,  /**< Page p is cached in bank p % (buffers / 8). */
  BUFMAP_SLRU_SEGMENT_PAGES = 32 /**< Page p is stored in file p / 32. */
};

/** NULL, or a zeroed struct, means the defaults. */
typedef struct bufmap_slru_options {
  size_t page_size; /**< A power of two from 512 to 65536. The default is 8192. */
  /** Nonzero for data that need not outlive the memory: creation deletes the old segment files,
   * nothing is synced, and a page that was never written reads as zeros. */
  uint64_t scratch;
  uint64_t reserved[2]; /**< Must be zero. */
} bufmap_slru_options;

/** An attachment to an SLRU. One thread uses it at a time. */
typedef struct bufmap_slru_client bufmap_slru_client;

/** Makes the log durable up to `lsn`, and returns 0 if it did. It must not use the SLRU. */
typedef int (*bufmap_slru_log_hook)(void* context, uint64_t lsn);

/** What one client has done. */
typedef struct bufmap_slru_stats {
  uint64_t hits;   /**< pages that it found in a buffer */
  uint64_t reads;  /**< pages that it had to load */
  uint64_t writes; /**< pages that it wrote out */
  uint64_t reserved[5];
} bufmap_slru_stats;

/** The bytes that an SLRU needs, or 0 when the arguments are past the limits. */
BUFMAP_API size_t bufmap_slru_bytes(size_t buffers, const bufmap_slru_options* options);

/** Builds an empty cache over `directory`, which is created if need be and serves this SLRU alone.
 * `buffers` is a multiple of 8. `memory` is 128-byte aligned and need not be zeroed. */
BUFMAP_API int bufmap_slru_create(void* memory, size_t bytes, const char* directory, size_t buffers,
                                  const bufmap_slru_options* options);

/** Finds or builds one in a segment, and returns its memory. One that exists must have been built
 * with the same arguments, but takes the new `directory` if its segment has been copied or moved.
 * `bytes` may be NULL. */
BUFMAP_API int bufmap_slru_place(bufmap_segment* segment, const char* name, const char* directory,
                                 size_t buffers, const bufmap_slru_options* options, void** memory,
                                 size_t* bytes);

/** Any client may have to write any dirty page, so if pages carry LSNs, each needs `flush_log`.
 * Fails with BUFMAP_E_IN_USE, BUFMAP_E_STALE or BUFMAP_E_MOVED rather than harm the files. */
BUFMAP_API int bufmap_slru_attach(void* memory, size_t bytes, bufmap_slru_log_hook flush_log,
                                  void* context, bufmap_slru_client** client);

/** Releases the held page, if any, and frees the handle. It flushes nothing. Accepts NULL. */
BUFMAP_API void bufmap_slru_detach(bufmap_slru_client* client);

/** Copies `size` bytes of `page` from `offset` on, as they were at one instant. A hit takes no lock
 * and writes no shared memory. Fails with BUFMAP_E_BAD_OPTION if they pass the page's end. */
BUFMAP_API int bufmap_slru_read(bufmap_slru_client* client, uint64_t page, size_t offset, void* out,
                                size_t size);

/** Holds `page` for reading until bufmap_slru_release(). That holds its bank's lock, so be brief.
 * While a client holds a page, its other calls fail with BUFMAP_E_TOO_MANY_PINS, or in a forked
 * child with BUFMAP_E_INHERITED. */
BUFMAP_API int bufmap_slru_read_shared(bufmap_slru_client* client, uint64_t page,
                                       const void** data);

/** Holds `page` for writing. Call bufmap_slru_mark_dirty() if you change it. */
BUFMAP_API int bufmap_slru_read_exclusive(bufmap_slru_client* client, uint64_t page, void** data);

/** Holds `page` for writing, filled with zeros and dirty, whether or not it existed. */
BUFMAP_API int bufmap_slru_zero(bufmap_slru_client* client, uint64_t page, void** data);

/** Marks the held page as changed. It is written only after the log is durable up to `lsn`; 0 means
 * no such need. Returns BUFMAP_E_PAGE_NOT_HELD unless a page is held for writing. */
BUFMAP_API int bufmap_slru_mark_dirty(bufmap_slru_client* client, uint64_t lsn);

/** Lets go of the held page, if any. Accepts NULL. */
BUFMAP_API void bufmap_slru_release(bufmap_slru_client* client);

/** Makes the changes to `page` durable. After an error it is still dirty. */
BUFMAP_API int bufmap_slru_write_back(bufmap_slru_client* client, uint64_t page);

/** Makes all earlier changes durable. After an error, what is not durable is still dirty. */
BUFMAP_API int bufmap_slru_flush(bufmap_slru_client* client);

/** Discards for good every segment before that of `page`, dirty pages included. */
BUFMAP_API int bufmap_slru_truncate(bufmap_slru_client* client, uint64_t page);

/** Repairs what dead clients have left, as any client does that waits for them. It is for the
 * caller of bufmap_declare_dead(). BUFMAP_E_CLIENT_DIED means that a page is torn. */
BUFMAP_API int bufmap_slru_recover(bufmap_slru_client* client);

BUFMAP_API int bufmap_slru_get_stats(const bufmap_slru_client* client, bufmap_slru_stats* stats);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_SLRU_H */
