/** @file
 * Segments of shared memory, and the named regions in them. See docs/memory.md.
 *
 * Given a null pointer, a function that can return an error returns BUFMAP_E_NULL_ARGUMENT.
 */
#ifndef BUFMAP_C_SEGMENT_H
#define BUFMAP_C_SEGMENT_H

#include <bufmap/c/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BUFMAP_SEGMENT_MAX_REGIONS 1024
#define BUFMAP_REGION_MAX_NAME 63 /**< bytes, none of them a control character */

/** What a segment's name is. */
enum {
  BUFMAP_SEGMENT_POSIX = 1, /**< a name for shm_open; the leading slash is optional */
  BUFMAP_SEGMENT_FILE = 2   /**< a path */
};

enum {
  BUFMAP_HUGE_PAGES_AUTOMATIC = 0, /**< transparent ones, where they take no extra memory */
  BUFMAP_HUGE_PAGES_TRIED = 1,     /**< from the kernel's pool, else transparent, else none */
  BUFMAP_HUGE_PAGES_REQUIRED = 2,  /**< from the pool: anonymous, or a file on hugetlbfs */
  BUFMAP_HUGE_PAGES_OFF = 3
};

/** NULL, or a zeroed struct, means the defaults. */
typedef struct bufmap_segment_options {
  uint32_t max_regions; /**< 0 means 64 */
  /** Of a new name, whatever the umask; 0 means 0600. With none for the group or for others, a
   * segment of another user but root opens only `read_only`. */
  uint32_t permissions;
  uint32_t timeout_ms; /**< the longest wait for another creator; 0 means 10 seconds */
  int32_t huge_pages;  /**< a BUFMAP_HUGE_PAGES_... value */
  int32_t read_only;   /**< for bufmap_segment_open: map without write access */
  int32_t first_touch; /**< do not reserve memory, so that each page lands where it is first used */
  uint64_t reserved[3]; /**< Must be zero. */
} bufmap_segment_options;

/** Whether core dumps hold the pages of the pools and SLRUs that this process creates or opens from
 * now on. By default they do not. Forked children inherit the choice. */
BUFMAP_API void bufmap_dump_cached_pages(int wanted);

/** One process's view of a segment. Threads may share it, and a forked child inherits it. */
typedef struct bufmap_segment bufmap_segment;

/** A segment with no name, which forked children share. In every function here `capacity` is the
 * room for regions, each of which takes its size rounded up to 128 bytes. */
BUFMAP_API int bufmap_segment_anonymous(size_t capacity, const bufmap_segment_options* options,
                                        bufmap_segment** segment);

/** Fails with BUFMAP_E_EXISTS unless the name is new, an empty file, or a dead creator's. */
BUFMAP_API int bufmap_segment_create(int kind, const char* name, size_t capacity,
                                     const bufmap_segment_options* options,
                                     bufmap_segment** segment);

BUFMAP_API int bufmap_segment_open(int kind, const char* name,
                                   const bufmap_segment_options* options, bufmap_segment** segment);

/** Of any number of callers exactly one creates. All must give the same capacity and max_regions,
 * though a segment that 0.2.0 or earlier created may have a smaller capacity. */
BUFMAP_API int bufmap_segment_create_or_open(int kind, const char* name, size_t capacity,
                                             const bufmap_segment_options* options,
                                             bufmap_segment** segment);

/** Removes the name; those who have the segment open keep it. Refuses a file that is no segment. */
BUFMAP_API int bufmap_segment_remove(int kind, const char* name);

/** The bytes that bufmap_segment_create_in needs, or 0 when the arguments are past the limits. */
BUFMAP_API size_t bufmap_segment_bytes(size_t capacity, const bufmap_segment_options* options);

/** Builds a segment in the host's own memory, which is 128-byte aligned and need not be zeroed.
 * Of the options only max_regions applies. */
BUFMAP_API int bufmap_segment_create_in(void* memory, size_t bytes, size_t capacity,
                                        const bufmap_segment_options* options,
                                        bufmap_segment** segment);

BUFMAP_API int bufmap_segment_open_in(void* memory, size_t bytes, bufmap_segment** segment);

/** Frees the handle, and unmaps the memory unless it is the host's. Accepts NULL. */
BUFMAP_API void bufmap_segment_close(bufmap_segment* segment);

typedef struct bufmap_segment_stats {
  void* memory; /**< where this process has the whole segment */
  uint64_t bytes;
  uint64_t capacity;
  uint64_t available; /**< the largest region that can still be created */
  uint64_t regions, max_regions;
  uint64_t huge_bytes; /**< how much this process now maps with huge pages, as the kernel says */
  int32_t created;     /**< whether this handle created the segment */
  uint64_t reserved[4];
} bufmap_segment_stats;

BUFMAP_API int bufmap_segment_get_stats(const bufmap_segment* segment, bufmap_segment_stats* stats);

/** Fills a new region, which starts zeroed. Returns 0, or an error below BUFMAP_NONE, which
 * bufmap_segment_region() returns as it is. */
typedef int (*bufmap_region_initializer)(void* context, void* memory, size_t bytes);

/** Finds or creates a region, as ShmemInitStruct does. `initialize` may be NULL. Nobody sees the
 * region until it has returned 0; if it fails or its process dies, the next caller starts afresh.
 */
BUFMAP_API int bufmap_segment_region(bufmap_segment* segment, const char* name, size_t bytes,
                                     bufmap_region_initializer initialize, void* context,
                                     void** memory);

/** Finds a region. `bytes` may be NULL. */
BUFMAP_API int bufmap_segment_find(const bufmap_segment* segment, const char* name, void** memory,
                                   size_t* bytes);

typedef struct bufmap_region {
  const char* name; /**< valid while the segment is open */
  void* memory;     /**< NULL while the region is unfinished */
  size_t bytes;
} bufmap_region;

/** Lists at most `count` regions, oldest first. Returns how many there are, or an error. */
BUFMAP_API int bufmap_segment_list(const bufmap_segment* segment, bufmap_region* regions,
                                   size_t count);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_SEGMENT_H */
