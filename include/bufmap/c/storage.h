/** @file
 * Where a buffer pool's pages live: the interface, and an implementation on files.
 */
#ifndef BUFMAP_C_STORAGE_H
#define BUFMAP_C_STORAGE_H

#include <bufmap/c/status.h>
#include <bufmap/c/tag.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One process's way to the pages. Every client of a pool must reach the same pages.
 *
 * Each function returns BUFMAP_OK, or an error that the pool hands to its caller with errno intact.
 * It must return, and must not call the pool. Clients call them concurrently. */
typedef struct bufmap_storage {
  void* context;
  size_t page_size;
  /** Fills `page`. Past the end of the fork it returns BUFMAP_E_NO_SUCH_PAGE. */
  int (*read)(void* context, const bufmap_tag* tag, void* page);
  /** Stores `page`. Writing the block after the last one extends or creates the fork. A failure
   * must leave each byte either old or new. It need not flush a write-ahead log: the pool has
   * already called the `flush_log` hook of bufmap_pool_hooks for this page. */
  int (*write)(void* context, const bufmap_tag* tag, const void* page);
  /** Counts the blocks of the fork that `fork` belongs to. One that does not exist has none. */
  int (*size)(void* context, const bufmap_tag* fork, uint32_t* blocks);
  /** Removes the pages. A range of blocks always runs to the end of its fork. No hook precedes it,
   * so a host logs the drop and flushes its log before it asks the pool. */
  int (*drop)(void* context, const bufmap_range* range);
  /** Makes every finished write and drop durable, whichever process made it. The pool takes an
   * error to mean that writes may be lost. The exceptions say that the storage could not get at a
   * file to sync it: BUFMAP_E_READ_FAILED, _OUT_OF_MEMORY, _BUSY, _STALE, _PERMISSION unless
   * errno is EROFS, and any error with errno EMFILE or ENFILE. */
  int (*sync)(void* context);
  /** Both NULL, or as bufmap_storage_set_extensions() left them. */
  const struct bufmap_storage_extensions* extensions;
  void* extensions_context;
  uint64_t reserved[2]; /**< Must be zero. */
} bufmap_storage;

/** The most pages that the pool reads or writes in one call. */
#define BUFMAP_MAX_JOINED_PAGES 64

/** What a storage can do beyond its five functions. Each of these may be NULL, and the pool then
 * does the same work with the five. They have the same duties as those.
 *
 * A program may copy a storage and replace some of its members. The pool then leaves out whatever
 * would bypass the replacement: the functions for reading unless `context` and `read` are
 * unchanged, those for writing unless `context` and `write` are, and `sync_range` unless `context`
 * and `sync` are. */
typedef struct bufmap_storage_extensions {
  /** The storage's own `read`, for which `read_pages` and the queue stand in. */
  int (*read)(void* context, const bufmap_tag* tag, void* page);
  /** The storage's own `write`, for which `write_pages`, `grow_fork` and `start_write` stand in. */
  int (*write)(void* context, const bufmap_tag* tag, const void* page);

  /** Called as a client attaches, which an error refuses. `pool` is not zero, and is the same for
   * all clients of one pool. It always gets the context that the extensions were set with. */
  int (*bind_pool)(void* context, uint64_t pool);
  /** Undoes one `bind_pool` of this process, as its client detaches. Give both or neither. */
  void (*unbind_pool)(void* context, uint64_t pool);

  /** Fills `count` pages with the blocks from `first` on. After any error the pool reads the pages
   * one by one, to learn which of them fails and why. */
  int (*read_pages)(void* context, const bufmap_tag* first, void* const* pages, uint32_t count);
  /** Stores `count` pages as the blocks from `first` on. */
  int (*write_pages)(void* context, const bufmap_tag* first, const void* const* pages,
                     uint32_t count);
  /** Adds `count` blocks that read as zeros, and reserves their space.
   * `first` is the block after the fork's last. A failure must leave the fork's size as it was. */
  int (*grow_fork)(void* context, const bufmap_tag* first, uint32_t count);

  /** Makes a queue for up to `depth` transfers in flight. One thread uses it at a time, and never
   * in a forked child. Give this and the next three functions, or none. */
  int (*open_queue)(void* context, uint32_t depth, void** queue);
  /** Begins what `read_pages` does. `ticket` is below the depth, and is not in flight. The array
   * `pages` lasts until the read is finished. After an error the read is not in flight. The read
   * may overlap a write or a drop of its pages, and the pool then discards what it brings. */
  int (*start_read)(void* queue, uint32_t ticket, const bufmap_tag* first, void* const* pages,
                    uint32_t count);
  /** Sets `*ticket` to a read or write that has ended, and returns its result. If none has, it
   * waits if `wait` is not zero, and otherwise returns BUFMAP_NONE. At least one is in flight. */
  int (*finish_read)(void* queue, int wait, uint32_t* ticket);
  /** Frees a queue that has nothing in flight. */
  void (*close_queue)(void* queue);
  /** Returns 0 only if no queue that a dead process opened can still read or write. `process` is
   * its bufmap_process_id(). It always gets the context that the extensions were set with.
   * Without this, queued reads go to private memory and are copied into the pool. */
  int (*has_queue)(void* context, uint64_t process);
  /** Queues what `write_pages` does, for blocks that the fork has. It need not begin before the
   * next `finish_read`, which also ends it. The pages stay unchanged until then, and the rest is as
   * for `start_read`. After an error from either call the pool uses `write_pages`, to learn why. */
  int (*start_write)(void* queue, uint32_t ticket, const bufmap_tag* first,
                     const void* const* pages, uint32_t count);
  /** A descriptor that polls as readable while `finish_read` would not wait, or -1. */
  int (*queue_descriptor)(void* queue);

  /** The storage's own `sync`, for which `sync_range` stands in. */
  int (*sync)(void* context);
  /** Does what `sync` does, for at least the forks that `range` touches; NULL means all. If `wait`
   * is zero it only starts to write back what this process has written, and promises nothing. */
  int (*sync_range)(void* context, const bufmap_range* range, int wait);
  /** Nonzero for a fork that no sync has to cover. The answer must be the same in every process,
   * for as long as the fork exists. It always gets the context that the extensions were set with.
   */
  int (*is_temporary)(void* context, const bufmap_tag* fork);
  /** Says that the pool is about to forget every page of these forks, whose files another program
   * may have replaced. It always gets the context that the extensions were set with. */
  int (*forget)(void* context, const bufmap_range* range);

  uint64_t reserved[1]; /**< Must be zero. */
} bufmap_storage_extensions;

/** Records `extensions` and the present context in the storage, or clears them if it is NULL. Set
 * the storage's other members first. `extensions` is not copied, and must outlive the storage's
 * clients. Fails with BUFMAP_E_BAD_OPTION if its `read`, its `write`, or with `sync_range` its
 * `sync`, is not the storage's, if it has only a part of a group of functions, or if its reserved
 * words are not zero. */
BUFMAP_API int bufmap_storage_set_extensions(bufmap_storage* storage,
                                             const bufmap_storage_extensions* extensions);

#define BUFMAP_FILE_STORAGE_MAX_OPEN_FILES 65536
#define BUFMAP_MAX_FILE_NAME 255 /**< bytes in a file's path within its directory */
#define BUFMAP_MAX_FILE_DEPTH 8  /**< parts of that path */

/** A host's own names for the files of a file storage. Clients call them concurrently, and every
 * process of a directory must give the same names. Only `fork`'s first four fields count. */
typedef struct bufmap_file_names {
  void* context;
  /** Stores the path of a segment's file, relative to the directory, and returns its length as
   * snprintf() does. Without `segment_blocks` the segment is 0. Each gets a path of its own, with
   * no "." or "..", other than FORMAT, FORMAT.new and STATE. A negative result, or a path past the
   * limits, gives BUFMAP_E_BAD_NAME. */
  int (*format)(void* context, const bufmap_tag* fork, uint32_t segment, char* path, size_t size);
  /** The reverse, into zeroed results. Returns zero for a file that is no fork's. It may be lax: a
   * file is left alone unless `format` gives its path back. */
  int (*parse)(void* context, const char* path, bufmap_tag* fork, uint32_t* segment);
} bufmap_file_names;

/** NULL, or a zeroed struct, means the defaults. */
typedef struct bufmap_file_storage_options {
  /** The most files that the storage keeps open between calls; 0 means 64. A file with unsynced
   * writes is synced before it is closed, so allow for all that are written between two flushes. */
  uint32_t open_files;
  /** Nonzero to bypass the kernel's page cache, or else fail with BUFMAP_E_NO_DIRECT_IO. */
  int32_t direct_io;
  /** Nonzero to create and change nothing. A directory that may not be written is opened so in any
   * case. Every write and drop then fails with BUFMAP_E_READ_ONLY. */
  int32_t read_only;
  /** NULL for the library's names. The struct is copied, and its context must outlive the storage.
   */
  const bufmap_file_names* names;
  /** The blocks in each file of a fork but its last, below 2^32; 0 means one file to a fork. */
  uint64_t segment_blocks;
  /** NULL, or says which forks need no durability, as in bufmap_storage_extensions. Their files are
   * never synced, so after a power failure the host must drop them. */
  int (*is_temporary)(const bufmap_tag* fork);
  uint64_t reserved[1]; /**< Must be zero. */
} bufmap_file_storage_options;

/** Opens a directory of forks' files, and creates it (not its parents) if it is missing.
 * Threads may share the storage, and a forked child may use its parent's. One pool at a time may
 * have clients on a directory: another's attach fails with BUFMAP_E_IN_USE. See docs/storage.md. */
BUFMAP_API int bufmap_file_storage_open(const char* directory, size_t page_size,
                                        bufmap_storage* storage);

BUFMAP_API int bufmap_file_storage_open_with(const char* directory, size_t page_size,
                                             const bufmap_file_storage_options* options,
                                             bufmap_storage* storage);

/** Frees what bufmap_file_storage_open() gave, once its clients have detached. It is no substitute
 * for a flush. Accepts NULL, and a storage that is already closed. */
BUFMAP_API void bufmap_file_storage_close(bufmap_storage* storage);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_STORAGE_H */
