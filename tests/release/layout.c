/* The value of each constant and the layout of each struct in the released C API. */
#include <bufmap/bufmap.h>

#include "check.h"

VALUE(BUFMAP_HAZARD_MAX_CLIENTS, 262144);
VALUE(BUFMAP_HAZARD_GUARDS_PER_CLIENT, 8);
VALUE(BUFMAP_HAZARD_GARBAGE_PER_CLIENT, 64);
VALUE(BUFMAP_HEAP_MAX_CAPACITY, 1099511627776);
VALUE(BUFMAP_HEAP_MAX_ALIGNMENT, 4096);
VALUE(BUFMAP_HEAP_LEAK_BYTES, 16384);
VALUE(BUFMAP_LWLOCK_VERSION, 1);
VALUE(BUFMAP_LOCK_NONE, 0);
VALUE(BUFMAP_LOCK_SHARED, 1);
VALUE(BUFMAP_LOCK_EXCLUSIVE, 2);
VALUE(BUFMAP_MAX_HELD_LOCKS, 200);
VALUE(BUFMAP_POOL_MAX_PINS, 2097152);
VALUE(BUFMAP_POOL_MAX_HOT_AFTER, 1023);
VALUE(BUFMAP_POOL_NEVER_HOT, 4294967295);
VALUE(BUFMAP_PROCARRAY_MAX_CLIENTS, 262144);
VALUE(BUFMAP_PROCARRAY_MAX_CACHED_SUBXIDS, 255);
VALUE(BUFMAP_PROCARRAY_MAX_XID_AGE, 2147482624);
VALUE(BUFMAP_PROCARRAY_VACUUM, 1);
VALUE(BUFMAP_SCALABLE_LWLOCK_MAX_CLIENTS, 262144);
VALUE(BUFMAP_SEGMENT_MAX_REGIONS, 1024);
VALUE(BUFMAP_REGION_MAX_NAME, 63);
VALUE(BUFMAP_SEGMENT_POSIX, 1);
VALUE(BUFMAP_SEGMENT_FILE, 2);
VALUE(BUFMAP_HUGE_PAGES_OFF, BUFMAP_VERSION_MINOR == 2 ? 0 : 3); /* An upgrade step. */
VALUE(BUFMAP_HUGE_PAGES_TRIED, 1);
VALUE(BUFMAP_HUGE_PAGES_REQUIRED, 2);
VALUE(BUFMAP_SLRU_MAX_BUFFERS, 1048576);
VALUE(BUFMAP_SLRU_MAX_PAGE, 18446744073709551614u);
VALUE(BUFMAP_SLRU_BANK_BUFFERS, 8);
VALUE(BUFMAP_SLRU_SEGMENT_PAGES, 32);
VALUE(BUFMAP_E_NULL_ARGUMENT, -2);
VALUE(BUFMAP_E_SHORT_MEMORY, -3);
VALUE(BUFMAP_E_MISALIGNED, -4);
VALUE(BUFMAP_E_FOREIGN_MEMORY, -5);
VALUE(BUFMAP_E_LAYOUT_VERSION, -6);
VALUE(BUFMAP_E_CORRUPT, -7);
VALUE(BUFMAP_E_SIZE_OVERFLOW, -8);
VALUE(BUFMAP_E_BAD_CAPACITY, -9);
VALUE(BUFMAP_E_BAD_MAX_CLIENTS, -10);
VALUE(BUFMAP_E_TOO_MANY_CLIENTS, -11);
VALUE(BUFMAP_E_BAD_OPTION, -12);
VALUE(BUFMAP_E_OUT_OF_MEMORY, -13);
VALUE(BUFMAP_E_SYSTEM, -14);
VALUE(BUFMAP_E_PERMISSION, -15);
VALUE(BUFMAP_E_SHORT_BUFFER, -16);
VALUE(BUFMAP_E_NEGATIVE_ID, -20);
VALUE(BUFMAP_E_TABLE_FULL, -21);
VALUE(BUFMAP_E_BAD_RANGE, -22);
VALUE(BUFMAP_E_TOO_MANY_GUARDS, -25);
VALUE(BUFMAP_E_BAD_HANDLE, -26);
VALUE(BUFMAP_E_BAD_NAME, -30);
VALUE(BUFMAP_E_EXISTS, -31);
VALUE(BUFMAP_E_NOT_FOUND, -32);
VALUE(BUFMAP_E_HALF_BUILT, -33);
VALUE(BUFMAP_E_TRUNCATED, -34);
VALUE(BUFMAP_E_NO_SPACE, -35);
VALUE(BUFMAP_E_NO_HUGE_PAGES, -36);
VALUE(BUFMAP_E_SEGMENT_FULL, -37);
VALUE(BUFMAP_E_BAD_ALIGNMENT, -38);
VALUE(BUFMAP_E_REGION_MISMATCH, -39);
VALUE(BUFMAP_E_TOO_MANY_REGIONS, -40);
VALUE(BUFMAP_E_NUMA_UNAVAILABLE, -45);
VALUE(BUFMAP_E_BAD_LAYOUT, -46);
VALUE(BUFMAP_E_BAD_NODE, -47);
VALUE(BUFMAP_E_TOO_MANY_LOCKS, -50);
VALUE(BUFMAP_E_READ_FAILED, -55);
VALUE(BUFMAP_E_SHORT_READ, -56);
VALUE(BUFMAP_E_WRITE_FAILED, -57);
VALUE(BUFMAP_E_SYNC_FAILED, -58);
VALUE(BUFMAP_E_LOG_FLUSH_FAILED, -59);
VALUE(BUFMAP_E_BAD_PAGE_SIZE, -60);
VALUE(BUFMAP_E_NO_SUCH_PAGE, -61);
VALUE(BUFMAP_E_FILE_FORMAT, -62);
VALUE(BUFMAP_E_WRITES_LOST, -63);
VALUE(BUFMAP_E_LOCK_STATE, -64);
VALUE(BUFMAP_E_ALL_PINNED, -65);
VALUE(BUFMAP_E_PAGE_PINNED, -66);
VALUE(BUFMAP_E_TOO_MANY_PINS, -67);
VALUE(BUFMAP_E_RELATION_FULL, -68);
VALUE(BUFMAP_E_CLIENT_DIED, -69);
VALUE(BUFMAP_E_BAD_BANKS, -70);
VALUE(BUFMAP_E_PAGE_NOT_HELD, -71);
VALUE(BUFMAP_E_IN_TRANSACTION, -75);
VALUE(BUFMAP_E_NO_TRANSACTION, -76);
VALUE(BUFMAP_E_BAD_XID, -77);
VALUE(BUFMAP_E_XID_WRAPAROUND, -78);
VALUE(BUFMAP_E_NO_PARENT_MAP, -79);
VALUE(BUFMAP_E_INHERITED, -17);
VALUE(BUFMAP_E_BUSY, -18);
VALUE(BUFMAP_E_BAD_PROCESS, -19);
VALUE(BUFMAP_E_IN_USE, -80);
VALUE(BUFMAP_E_READ_ONLY, -81);
VALUE(BUFMAP_E_STALE, -82);
VALUE(BUFMAP_E_MOVED, -83);
VALUE(BUFMAP_E_NO_DIRECT_IO, -84);
VALUE(BUFMAP_E_URING_UNAVAILABLE, -85);
VALUE(BUFMAP_E_TIMED_OUT, -90);
VALUE(BUFMAP_E_PAGE_CHANGED, -91);
VALUE(BUFMAP_E_NOT_CACHED, -92);
VALUE(BUFMAP_E_BAD_PAGE, -93);
VALUE(BUFMAP_E_MISSING_HOOK, -94);
VALUE(BUFMAP_OK, 0);
VALUE(BUFMAP_NONE, -1);
VALUE(BUFMAP_TABLE_MAX_CAPACITY, 402653184);
VALUE(BUFMAP_TABLE_MAX_CLIENTS, 262144);
VALUE(BUFMAP_TABLE_CHAIN_LENGTHS, 16);
VALUE(BUFMAP_SCOPE_DATABASE, 1);
VALUE(BUFMAP_SCOPE_RELATION, 2);
VALUE(BUFMAP_SCOPE_FORK, 3);
VALUE(BUFMAP_SCOPE_BLOCKS, 4);
VALUE(BUFMAP_NO_XID, 0);
VALUE(BUFMAP_FIRST_XID, 3);
VALUE(BUFMAP_PAGE_DIRTY, 1);
VALUE(BUFMAP_PAGE_WRITING, 2);
VALUE(BUFMAP_PAGE_EXCLUSIVE, 4);
VALUE(BUFMAP_PAGE_HOT, 8);
VALUE(BUFMAP_MAX_DECLARED_DEAD, 1024);
VALUE(BUFMAP_READ_STREAM_MAX_DEPTH, 64);
VALUE(BUFMAP_MAX_JOINED_PAGES, 64);
VALUE(BUFMAP_FILE_STORAGE_MAX_OPEN_FILES, 65536);

STRUCT(bufmap_heap_stats, 80, 8);
FIELD(bufmap_heap_stats, capacity, 0, 8);
FIELD(bufmap_heap_stats, blocks, 8, 8);
FIELD(bufmap_heap_stats, allocated_bytes, 16, 8);
FIELD(bufmap_heap_stats, free_bytes, 24, 8);
FIELD(bufmap_heap_stats, largest_free_bytes, 32, 8);
FIELD(bufmap_heap_stats, lost_bytes, 40, 8);
RESERVED(bufmap_heap_stats);

STRUCT(bufmap_lwlock, 16, 8);

STRUCT(bufmap_held_locks, 3208, 8);

STRUCT(bufmap_pool_options, 48, 8);
FIELD(bufmap_pool_options, page_size, 0, 4);
FIELD(bufmap_pool_options, hot_after, 4, 4);
FIELD(bufmap_pool_options, seed, 8, 8);
RESERVED(bufmap_pool_options);

STRUCT(bufmap_page, 16, 8);
FIELD(bufmap_page, data, 0, 8);
FIELD(bufmap_page, buffer, 8, 4);
FIELD(bufmap_page, lock, 12, 1);

STRUCT(bufmap_pool_stats, 128, 8);
FIELD(bufmap_pool_stats, buffers, 0, 8);
FIELD(bufmap_pool_stats, page_size, 8, 8);
FIELD(bufmap_pool_stats, max_clients, 16, 8);
FIELD(bufmap_pool_stats, clients, 24, 8);
FIELD(bufmap_pool_stats, used, 32, 8);
FIELD(bufmap_pool_stats, dirty, 40, 8);
FIELD(bufmap_pool_stats, hot, 48, 8);
FIELD(bufmap_pool_stats, pins, 56, 8);
FIELD(bufmap_pool_stats, hits, 64, 8);
FIELD(bufmap_pool_stats, reads, 72, 8);
FIELD(bufmap_pool_stats, writes, 80, 8);
FIELD(bufmap_pool_stats, evictions, 88, 8);
FIELD(bufmap_pool_stats, retries, 96, 8);
RESERVED(bufmap_pool_stats);

STRUCT(bufmap_procarray_options, 48, 8);
FIELD(bufmap_procarray_options, first_xid, 0, 8);
FIELD(bufmap_procarray_options, cached_subxids, 8, 8);
FIELD(bufmap_procarray_options, max_xid_age, 16, 8);
RESERVED(bufmap_procarray_options);

STRUCT(bufmap_snapshot_info, 40, 8);
FIELD(bufmap_snapshot_info, xmin, 0, 8);
FIELD(bufmap_snapshot_info, xmax, 8, 8);
FIELD(bufmap_snapshot_info, xids, 16, 8);
FIELD(bufmap_snapshot_info, count, 24, 8);
FIELD(bufmap_snapshot_info, overflowed, 32, 4);
FIELD(bufmap_snapshot_info, reused, 36, 4);

STRUCT(bufmap_segment_options, 48, 8);
FIELD(bufmap_segment_options, max_regions, 0, 4);
FIELD(bufmap_segment_options, permissions, 4, 4);
FIELD(bufmap_segment_options, timeout_ms, 8, 4);
FIELD(bufmap_segment_options, huge_pages, 12, 4);
FIELD(bufmap_segment_options, read_only, 16, 4);
FIELD(bufmap_segment_options, first_touch, 20, 4);
RESERVED(bufmap_segment_options);

STRUCT(bufmap_segment_stats, 96, 8);
FIELD(bufmap_segment_stats, memory, 0, 8);
FIELD(bufmap_segment_stats, bytes, 8, 8);
FIELD(bufmap_segment_stats, capacity, 16, 8);
FIELD(bufmap_segment_stats, available, 24, 8);
FIELD(bufmap_segment_stats, regions, 32, 8);
FIELD(bufmap_segment_stats, max_regions, 40, 8);
FIELD(bufmap_segment_stats, huge_bytes, 48, 8);
FIELD(bufmap_segment_stats, created, 56, 4);
RESERVED(bufmap_segment_stats);

STRUCT(bufmap_region, 24, 8);
FIELD(bufmap_region, name, 0, 8);
FIELD(bufmap_region, memory, 8, 8);
FIELD(bufmap_region, bytes, 16, 8);

STRUCT(bufmap_slru_options, 32, 8);
FIELD(bufmap_slru_options, page_size, 0, 8);
FIELD(bufmap_slru_options, scratch, 8, 8);
RESERVED(bufmap_slru_options);

STRUCT(bufmap_slru_stats, 64, 8);
FIELD(bufmap_slru_stats, hits, 0, 8);
FIELD(bufmap_slru_stats, reads, 8, 8);
FIELD(bufmap_slru_stats, writes, 16, 8);
RESERVED(bufmap_slru_stats);

STRUCT(bufmap_storage, 88, 8);
FIELD(bufmap_storage, context, 0, 8);
FIELD(bufmap_storage, page_size, 8, 8);
FIELD(bufmap_storage, read, 16, 8);
FIELD(bufmap_storage, write, 24, 8);
FIELD(bufmap_storage, size, 32, 8);
FIELD(bufmap_storage, drop, 40, 8);
FIELD(bufmap_storage, sync, 48, 8);
RESERVED(bufmap_storage);

STRUCT(bufmap_table_options, 32, 8);
FIELD(bufmap_table_options, seed, 0, 8);
RESERVED(bufmap_table_options);

STRUCT(bufmap_table_stats, 240, 8);
FIELD(bufmap_table_stats, capacity, 0, 8);
FIELD(bufmap_table_stats, max_clients, 8, 8);
FIELD(bufmap_table_stats, size, 16, 8);
FIELD(bufmap_table_stats, clients, 24, 8);
FIELD(bufmap_table_stats, buckets, 32, 8);
FIELD(bufmap_table_stats, overflowed, 40, 8);
FIELD(bufmap_table_stats, longest_chain, 48, 8);
FIELD(bufmap_table_stats, chain_lengths, 56, 128);
FIELD(bufmap_table_stats, retries, 184, 8);
FIELD(bufmap_table_stats, retired, 192, 8);
FIELD(bufmap_table_stats, retired_limit, 200, 8);
RESERVED(bufmap_table_stats);

STRUCT(bufmap_tag, 20, 4);
FIELD(bufmap_tag, tablespace, 0, 4);
FIELD(bufmap_tag, database, 4, 4);
FIELD(bufmap_tag, relation, 8, 4);
FIELD(bufmap_tag, fork, 12, 4);
FIELD(bufmap_tag, block, 16, 4);

STRUCT(bufmap_range, 28, 4);
FIELD(bufmap_range, scope, 0, 4);
FIELD(bufmap_range, first, 4, 20);
FIELD(bufmap_range, last_block, 24, 4);

STRUCT(bufmap_page_view, 16, 8);
FIELD(bufmap_page_view, version, 0, 8);
FIELD(bufmap_page_view, buffer, 8, 4);

STRUCT(bufmap_cached_page, 48, 4);
FIELD(bufmap_cached_page, tag, 0, 20);
FIELD(bufmap_cached_page, buffer, 20, 4);
FIELD(bufmap_cached_page, flags, 24, 4);
FIELD(bufmap_cached_page, pins, 28, 4);
FIELD(bufmap_cached_page, readers, 32, 4);

STRUCT(bufmap_pool_counters, 128, 8);
FIELD(bufmap_pool_counters, hits, 0, 8);
FIELD(bufmap_pool_counters, reads, 8, 8);
FIELD(bufmap_pool_counters, evictions, 16, 8);
FIELD(bufmap_pool_counters, retries, 24, 8);
FIELD(bufmap_pool_counters, moves, 32, 8);
FIELD(bufmap_pool_counters, eviction_writes, 40, 8);
FIELD(bufmap_pool_counters, cleaner_writes, 48, 8);
FIELD(bufmap_pool_counters, checkpoint_writes, 56, 8);
FIELD(bufmap_pool_counters, lock_waits, 64, 8);
FIELD(bufmap_pool_counters, io_waits, 72, 8);
RESERVED(bufmap_pool_counters);

STRUCT(bufmap_pool_hooks, 64, 8);
FIELD(bufmap_pool_hooks, context, 0, 8);
FIELD(bufmap_pool_hooks, flush_log, 8, 8);
FIELD(bufmap_pool_hooks, checksum, 16, 8);
FIELD(bufmap_pool_hooks, verify, 24, 8);
RESERVED(bufmap_pool_hooks);

STRUCT(bufmap_storage_extensions, 152, 8);
FIELD(bufmap_storage_extensions, read, 0, 8);
FIELD(bufmap_storage_extensions, write, 8, 8);
FIELD(bufmap_storage_extensions, bind_pool, 16, 8);
FIELD(bufmap_storage_extensions, unbind_pool, 24, 8);
FIELD(bufmap_storage_extensions, read_pages, 32, 8);
FIELD(bufmap_storage_extensions, write_pages, 40, 8);
FIELD(bufmap_storage_extensions, grow_fork, 48, 8);
FIELD(bufmap_storage_extensions, open_queue, 56, 8);
FIELD(bufmap_storage_extensions, start_read, 64, 8);
FIELD(bufmap_storage_extensions, finish_read, 72, 8);
FIELD(bufmap_storage_extensions, close_queue, 80, 8);
RESERVED(bufmap_storage_extensions);

STRUCT(bufmap_file_storage_options, 48, 8);
FIELD(bufmap_file_storage_options, open_files, 0, 4);
FIELD(bufmap_file_storage_options, direct_io, 4, 4);
FIELD(bufmap_file_storage_options, read_only, 8, 4);
RESERVED(bufmap_file_storage_options);
