/** @file
 * Status codes, and what every other C header needs.
 */
#ifndef BUFMAP_C_STATUS_H
#define BUFMAP_C_STATUS_H

#include <bufmap/c/version.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The one list behind the C codes, bufmap::Status and their messages. A value never changes. */
/* clang-format off */
#define BUFMAP_DETAIL_ERRORS(X) \
  X(NULL_ARGUMENT, null_argument, -2, "a required pointer is null") \
  X(SHORT_MEMORY, short_memory, -3, "the memory is smaller than the structure needs") \
  X(MISALIGNED, misaligned, -4, "the memory is not aligned to 128 bytes") \
  X(FOREIGN_MEMORY, foreign_memory, -5, "the memory does not hold this bufmap structure") \
  X(LAYOUT_VERSION, layout_version, -6, "the memory has another layout version") \
  X(CORRUPT, corrupt, -7, "the structure is damaged") \
  X(SIZE_OVERFLOW, size_overflow, -8, "the size does not fit in the address space") \
  X(BAD_CAPACITY, bad_capacity, -9, "the capacity is zero or past the structure's limit") \
  X(BAD_MAX_CLIENTS, bad_max_clients, -10, "max_clients is zero or past the structure's limit") \
  X(TOO_MANY_CLIENTS, too_many_clients, -11, "all max_clients slots are held by live clients") \
  X(BAD_OPTION, bad_option, -12, "an option has a value outside its documented range") \
  X(OUT_OF_MEMORY, out_of_memory, -13, "the process is out of private memory") \
  X(SYSTEM, system, -14, "a system call failed; errno has the cause") \
  X(PERMISSION, permission, -15, "permission denied") \
  X(SHORT_BUFFER, short_buffer, -16, "the output array is too small") \
  X(INHERITED, inherited, -17, "the handle is the parent's: a forked child must attach anew") \
  X(BUSY, busy, -18, "another process did not finish in time; try again") \
  X(BAD_PROCESS, bad_process, -19, "not the bufmap_process_id() of another process") \
  X(NEGATIVE_ID, negative_id, -20, "a buffer id must not be negative") \
  X(TABLE_FULL, table_full, -21, "the table holds as many entries as its capacity") \
  X(BAD_RANGE, bad_range, -22, "the range runs past the end of the page or the last block " \
    "number, has an unknown scope, ends before it starts, or is a drop that stops short of the " \
    "fork's end (last_block must be UINT32_MAX)") \
  X(TOO_MANY_GUARDS, too_many_guards, -25, "the client holds all of its hazard guards") \
  X(BAD_HANDLE, bad_handle, -26, "zero is not a valid object handle") \
  X(BAD_NAME, bad_name, -30, "the name is empty, too long or has a forbidden character") \
  X(EXISTS, exists, -31, "the name already exists") \
  X(NOT_FOUND, not_found, -32, "nothing has that name") \
  X(HALF_BUILT, half_built, -33, "the creator died or stalled before it finished") \
  X(TRUNCATED, truncated, -34, "the segment is shorter than its header says") \
  X(NO_SPACE, no_space, -35, "no space is left on the device or in shared memory") \
  X(NO_HUGE_PAGES, no_huge_pages, -36, "huge pages are required but not available") \
  X(SEGMENT_FULL, segment_full, -37, "the segment or heap has no free block of that size") \
  X(BAD_ALIGNMENT, bad_alignment, -38, "the alignment is not a power of two within the limit") \
  X(REGION_MISMATCH, region_mismatch, -39, "the region exists with another size or configuration") \
  X(TOO_MANY_REGIONS, too_many_regions, -40, "the segment's directory of regions is full") \
  X(NUMA_UNAVAILABLE, numa_unavailable, -45, "the system denies or lacks NUMA placement") \
  X(BAD_LAYOUT, bad_layout, -46, "not a layout name, hwloc XML or hwloc synthetic string") \
  X(BAD_NODE, bad_node, -47, "the node or CPU does not exist or is not allowed") \
  X(TOO_MANY_LOCKS, too_many_locks, -50, "the list of held locks is full") \
  X(READ_FAILED, read_failed, -55, "a read failed; errno has the cause") \
  X(SHORT_READ, short_read, -56, "the file ends before the page does") \
  X(WRITE_FAILED, write_failed, -57, "a write failed; errno has the cause") \
  X(SYNC_FAILED, sync_failed, -58, "a sync failed; errno has the cause") \
  X(LOG_FLUSH_FAILED, log_flush_failed, -59, "the log could not be flushed ahead of a write") \
  X(BAD_PAGE_SIZE, bad_page_size, -60, "the page size must be a power of two from 512 to 65536") \
  X(NO_SUCH_PAGE, no_such_page, -61, "the page does not exist") \
  X(FILE_FORMAT, file_format, -62, "the files have another format version or page size") \
  X(WRITES_LOST, writes_lost, -63, "a failed sync may have lost pages that had left the pool") \
  X(LOCK_STATE, lock_state, -64, "the call does not fit the content locks that are held") \
  X(ALL_PINNED, all_pinned, -65, "every buffer that could hold the page is in use") \
  X(PAGE_PINNED, page_pinned, -66, "a page in the range is in use") \
  X(TOO_MANY_PINS, too_many_pins, -67, "the limit on pins is reached") \
  X(RELATION_FULL, relation_full, -68, "the relation has the greatest number of blocks") \
  X(CLIENT_DIED, client_died, -69, "a client died and may have left a change half made") \
  X(BAD_BANKS, bad_banks, -70, "an SLRU's buffers must be a multiple of 8, from 8 to 1048576") \
  X(PAGE_NOT_HELD, page_not_held, -71, "the client holds no page for writing") \
  X(IN_TRANSACTION, in_transaction, -75, "a transaction is in progress") \
  X(NO_TRANSACTION, no_transaction, -76, "no transaction or subtransaction is in progress") \
  X(BAD_XID, bad_xid, -77, "the transaction id is reserved or out of range") \
  X(XID_WRAPAROUND, xid_wraparound, -78, "a new xid would be too far ahead of the oldest in use") \
  X(NO_PARENT_MAP, no_parent_map, -79, "subtransactions overflow, and there is no parent map") \
  X(IN_USE, in_use, -80, "another pool or SLRU is using the directory") \
  X(READ_ONLY, read_only, -81, "the files are read-only") \
  X(STALE, stale, -82, "the cache's pages may be older than its files: create it anew") \
  X(MOVED, moved, -83, "the segment was copied or moved: name its directory") \
  X(NO_DIRECT_IO, no_direct_io, -84, "the file system refuses direct I/O of these pages") \
  X(URING_UNAVAILABLE, uring_unavailable, -85, "the system denies or lacks io_uring") \
  X(TIMED_OUT, timed_out, -90, "the lock was not granted in time") \
  X(PAGE_CHANGED, page_changed, -91, "the page changed while it was read") \
  X(NOT_CACHED, not_cached, -92, "the page is not in the pool, or is still being read") \
  X(BAD_PAGE, bad_page, -93, "the page failed the host's verification") \
  X(MISSING_HOOK, missing_hook, -94, "the client lacks a hook that the pool's other clients have")

/** Buffer ids are >= 0. Errors are < BUFMAP_NONE, and are named BUFMAP_E_... */
enum {
  BUFMAP_OK = 0,
  BUFMAP_NONE = -1,
#define BUFMAP_DETAIL_CODE(NAME, name, value, message) BUFMAP_E_##NAME = (value),
  BUFMAP_DETAIL_ERRORS(BUFMAP_DETAIL_CODE)
#undef BUFMAP_DETAIL_CODE
};
/* clang-format on */

/** A static string that names the cause of `code`. Never null. */
BUFMAP_API const char* bufmap_strerror(int code);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_STATUS_H */
