/* With c_pool.c, this calls every function of the released C API. It works in the current
 * directory, which is empty. */
#include <bufmap/bufmap.h>

#include <string.h>

#include "check.h"

enum { ROOM = 1 << 20, PAGE = 512 };

static alignas(128) char room[ROOM], second_room[ROOM];
static bufmap_segment* segment;
static void* placed;
static size_t placed_bytes;

static int greet(void* context, void* memory, size_t bytes) {
  memcpy(memory, context, bytes);
  return BUFMAP_OK;
}

static void use_segments(void) {
  const bufmap_segment_options options = {8, 0600, 1000, BUFMAP_HUGE_PAGES_OFF, 0, 0, {0, 0, 0}};
  bufmap_segment *first, *second;
  char greeting[] = "hello";
  void *created, *found;
  size_t bytes;
  bufmap_region region;
  bufmap_segment_stats stats;

  OK(bufmap_segment_create(BUFMAP_SEGMENT_FILE, "segment", 4096, &options, &first));
  OK(bufmap_segment_region(first, "greeting", sizeof greeting, greet, greeting, &created));
  OK(bufmap_segment_open(BUFMAP_SEGMENT_FILE, "segment", NULL, &second));
  OK(bufmap_segment_find(second, "greeting", &found, &bytes));
  CHECK(bytes == sizeof greeting && strcmp(found, greeting) == 0);
  bufmap_segment_close(second);
  OK(bufmap_segment_create_or_open(BUFMAP_SEGMENT_FILE, "segment", 4096, &options, &second));
  CHECK(bufmap_segment_list(second, &region, 1) == 1 && strcmp(region.name, "greeting") == 0);
  OK(bufmap_segment_get_stats(second, &stats));
  CHECK(stats.regions == 1 && stats.max_regions == 8 && !stats.created);
  bufmap_segment_close(second);
  bufmap_segment_close(first);
  OK(bufmap_segment_remove(BUFMAP_SEGMENT_FILE, "segment"));
  CHECK(bufmap_segment_open(BUFMAP_SEGMENT_FILE, "segment", NULL, &first) == BUFMAP_E_NOT_FOUND);
  CHECK(strcmp(bufmap_strerror(BUFMAP_E_NOT_FOUND), bufmap_strerror(BUFMAP_E_EXISTS)) != 0);

  bytes = bufmap_segment_bytes(4096, NULL);
  OK(bufmap_segment_create_in(room, bytes, 4096, NULL, &first));
  OK(bufmap_segment_open_in(room, bytes, &second));
  bufmap_segment_close(second);
  bufmap_segment_close(first);
}

static void use_heap(void) {
  const size_t bytes = bufmap_heap_bytes(65536);
  bufmap_heap *heap, *opened;
  bufmap_heap_stats stats;
  void* block;

  OK(bufmap_heap_create(room, bytes, 65536, &heap));
  OK(bufmap_heap_open(room, bytes, &opened));
  OK(bufmap_heap_allocate(heap, 100, 64, &block));
  CHECK(bufmap_heap_address_of(opened, bufmap_heap_offset_of(heap, block)) == block);
  OK(bufmap_heap_get_stats(heap, &stats));
  CHECK(stats.blocks == 1);
  bufmap_heap_deallocate(opened, block);
  OK(bufmap_heap_check(heap));
  OK(bufmap_heap_place(segment, "heap", 65536, &heap));
}

static int add_buffer(void* context, const bufmap_tag* tag, int32_t buffer) {
  *(int32_t*)context += buffer + tag->fork;
  return 0;
}

static void use_table(void) {
  const bufmap_table_options options = {7, {0, 0, 0}};
  const size_t bytes = bufmap_table_bytes(16, 2, &options);
  const bufmap_tag tags[] = {{1, 2, 3, 0, 4}, {1, 2, 3, 0, 5}};
  const bufmap_range range = {BUFMAP_SCOPE_BLOCKS, tags[1], 9};
  const bufmap_visitor visitor = add_buffer;
  bufmap_client* client;
  bufmap_table_stats stats;
  const char* problem;
  int32_t buffers[2], sum = 0;

  OK(bufmap_table_create(room, bytes, 16, 2, &options));
  OK(bufmap_attach(room, bytes, &client));
  CHECK(bufmap_insert(client, &tags[0], 10) == BUFMAP_NONE);
  CHECK(bufmap_insert(client, &tags[0], 11) == 10 && bufmap_lookup(client, &tags[0]) == 10);
  bufmap_lookup_batch(client, tags, 2, buffers);
  CHECK(buffers[0] == 10 && buffers[1] == BUFMAP_NONE);
  bufmap_lookup_hint_batch(client, tags, 1, buffers);
  CHECK(buffers[0] == 10 && bufmap_lookup_hint(client, &tags[0]) == 10);
  CHECK(bufmap_replace(client, &tags[0], 10, 12) == 10);
  CHECK(bufmap_replace(client, &tags[0], 10, 13) == 12);
  CHECK(bufmap_replace(client, &tags[0], 12, 10) == 12);
  CHECK(bufmap_insert(client, &tags[1], 20) == BUFMAP_NONE);
  OK(bufmap_visit(client, visitor, &sum));
  OK(bufmap_table_get_stats(room, bytes, &stats));
  CHECK(sum == 30 && stats.size == 2 && stats.clients == 1);
  CHECK(bufmap_range_contains(&range, &tags[1]) == 1 && bufmap_erase_range(client, &range) == 1);
  CHECK(bufmap_erase_if(client, &tags[0], 11) == 10 && bufmap_erase(client, &tags[0]) == 10);
  bufmap_detach(client);
  OK(bufmap_table_check(room, bytes, &problem));
  CHECK(bufmap_table_recover(room, bytes) == 0);
  OK(bufmap_table_place(segment, "table", 16, 2, NULL, &placed, &placed_bytes));
}

static void add_object(void* context, uint64_t object) { *(uint64_t*)context += object; }

static void use_hazards(void) {
  const size_t bytes = bufmap_hazard_bytes(2);
  const bufmap_hazard_reclaimer reclaim = add_object;
  const uint64_t source = 5;
  uint64_t reclaimed = 0;
  bufmap_hazard_client* client;
  bufmap_hazard_guard* guard;

  OK(bufmap_hazard_create(room, bytes, 2));
  OK(bufmap_hazard_attach(room, bytes, reclaim, &reclaimed, &client));
  OK(bufmap_hazard_acquire_guard(client, &guard));
  bufmap_hazard_set(guard, 6);
  CHECK(bufmap_hazard_protect(guard, &source) == 5);
  OK(bufmap_hazard_retire(client, 5));
  bufmap_hazard_collect(client);
  CHECK(reclaimed == 0 && bufmap_hazard_retired(room, bytes) == 1);
  bufmap_hazard_reset(guard);
  bufmap_hazard_release_guard(guard);
  bufmap_hazard_detach(client);
  CHECK(reclaimed == 5 && bufmap_hazard_recover(room, bytes, reclaim, &reclaimed) == 0);
  OK(bufmap_hazard_place(segment, "hazards", 2, &placed, &placed_bytes));
}

static void use_compact_lock(void) {
  bufmap_lwlock lock;
  bufmap_held_locks held = {{0}};
  uint64_t variable = 0, value;

  bufmap_lwlock_init(&lock);
  bufmap_lwlock_lock(&lock);
  bufmap_lwlock_update_variable(&lock, &variable, 3);
  bufmap_lwlock_downgrade(&lock);
  bufmap_lwlock_unlock_shared(&lock);
  CHECK(bufmap_lwlock_wait_for_variable(&lock, &variable, 0, &value) && variable == 3);
  bufmap_lwlock_lock_shared(&lock);
  CHECK(!bufmap_lwlock_try_lock(&lock));
  bufmap_lwlock_unlock_shared(&lock);
  CHECK(bufmap_lwlock_try_lock_for(&lock, 1000) && !bufmap_lwlock_try_lock_shared(&lock));
  bufmap_lwlock_unlock(&lock);
  CHECK(bufmap_lwlock_try_lock_shared_for(&lock, 1000));
  bufmap_lwlock_unlock_shared(&lock);
  CHECK(bufmap_lwlock_lock_shared_or_wait(&lock));
  bufmap_lwlock_unlock_shared(&lock);

  CHECK(bufmap_lwlock_lock_or_wait(&lock));
  OK(bufmap_held_locks_adopt(&held, &lock, BUFMAP_LOCK_EXCLUSIVE));
  bufmap_held_locks_downgrade(&held, &lock);
  CHECK(bufmap_held_locks_mode(&held, &lock) == BUFMAP_LOCK_SHARED);
  bufmap_held_locks_unlock(&held, &lock);
  OK(bufmap_held_locks_lock(&held, &lock, BUFMAP_LOCK_SHARED));
  CHECK(bufmap_held_locks_size(&held) == 1 && bufmap_held_locks_release_all(&held) == 1);
}

static void use_scalable_lock(void) {
  const size_t bytes = bufmap_scalable_lwlock_bytes(2);
  bufmap_scalable_lwlock_client *first, *second;

  OK(bufmap_scalable_lwlock_create(room, bytes, 2));
  OK(bufmap_scalable_lwlock_attach(room, bytes, &first));
  OK(bufmap_scalable_lwlock_attach(room, bytes, &second));
  bufmap_scalable_lwlock_lock(first);
  CHECK(!bufmap_scalable_lwlock_try_lock_shared(second));
  bufmap_scalable_lwlock_downgrade(first);
  CHECK(bufmap_scalable_lwlock_mode(first) == BUFMAP_LOCK_SHARED);
  CHECK(!bufmap_scalable_lwlock_try_lock(second));
  bufmap_scalable_lwlock_unlock_shared(first);
  CHECK(bufmap_scalable_lwlock_try_lock_for(first, 1000));
  bufmap_scalable_lwlock_unlock(first);
  bufmap_scalable_lwlock_lock_shared(first);
  bufmap_scalable_lwlock_release(first);
  CHECK(bufmap_scalable_lwlock_try_lock_shared_for(second, 1000));
  bufmap_scalable_lwlock_detach(second);
  bufmap_scalable_lwlock_detach(first);
  OK(bufmap_scalable_lwlock_place(segment, "lock", 2, &placed, &placed_bytes));
}

static void use_pool_on(const bufmap_storage* storage) {
  const bufmap_pool_options options = {.page_size = PAGE, .hot_after = 4, .reserved = {0}};
  const size_t bytes = bufmap_pool_bytes(4, 2, &options);
  bufmap_tag tag = {1, 2, 3, 0, 0};
  const bufmap_range relation = {BUFMAP_SCOPE_RELATION, tag, 0};
  bufmap_pool_client* client;
  bufmap_page page, pages[2];
  bufmap_pool_stats stats;
  uint32_t blocks;

  OK(bufmap_pool_create(room, bytes, 4, 2, &options));
  OK(bufmap_pool_attach(room, bytes, storage, &client));
  for (uint32_t block = 0; block < 8; ++block) {
    OK(bufmap_pool_extend(client, &tag, &page));
    CHECK(tag.block == block && page.lock == BUFMAP_LOCK_EXCLUSIVE && page.buffer >= 0);
    memset(page.data, (int)block + 1, PAGE);
    OK(bufmap_page_mark_dirty(client, &page));
    bufmap_page_release(client, &page);
  }
  OK(bufmap_pool_flush(client));
  for (tag.block = 0; tag.block < 8; ++tag.block) {
    OK(bufmap_pool_get(client, &tag, BUFMAP_LOCK_SHARED, &page));
    CHECK(((const unsigned char*)page.data)[PAGE - 1] == tag.block + 1);
    bufmap_page_release(client, &page);
  }
  CHECK(bufmap_pool_get(client, &tag, BUFMAP_LOCK_NONE, &page) == BUFMAP_E_NO_SUCH_PAGE);

  tag.block = 0;
  OK(bufmap_pool_get_range(client, &tag, 2, pages));
  OK(bufmap_page_lock(client, &pages[0], BUFMAP_LOCK_SHARED));
  OK(bufmap_page_unlock(client, &pages[0]));
  CHECK(bufmap_page_try_lock(client, &pages[1], BUFMAP_LOCK_EXCLUSIVE) == 1);
  OK(bufmap_pool_get_stats(room, bytes, &stats));
  CHECK(stats.buffers == 4 && stats.pins == 2 && stats.dirty == 0 && stats.evictions > 0);
  bufmap_page_release(client, &pages[0]);
  bufmap_page_release(client, &pages[1]);

  OK(bufmap_pool_truncate(client, &tag, 3));
  CHECK(bufmap_pool_size(client, &tag, &blocks) == BUFMAP_OK && blocks == 3);
  OK(bufmap_pool_drop(client, &relation));
  CHECK(bufmap_pool_size(client, &tag, &blocks) == BUFMAP_OK && blocks == 0);
  bufmap_pool_detach(client);
  CHECK(bufmap_pool_recover(room, bytes) == 0);
  OK(bufmap_pool_place(segment, "pool", 4, 2, &options, &placed, &placed_bytes));
}

static void use_pool(void) {
  bufmap_storage files;
  OK(bufmap_file_storage_open("relations", PAGE, &files));
  use_pool_on(&files);
  /* A host's storage needs only these five functions. */
  const bufmap_storage own = {.context = files.context,
                              .page_size = files.page_size,
                              .read = files.read,
                              .write = files.write,
                              .size = files.size,
                              .drop = files.drop,
                              .sync = files.sync,
                              .reserved = {0}};
  use_pool_on(&own);
  bufmap_file_storage_close(&files);
}

static int flush_log(void* context, uint64_t lsn) {
  *(uint64_t*)context = lsn;
  return 0;
}

static void use_slru(void) {
  const bufmap_slru_options options = {.page_size = PAGE, .scratch = 0, .reserved = {0}};
  const size_t bytes = bufmap_slru_bytes(8, &options);
  const bufmap_slru_log_hook hook = flush_log;
  bufmap_slru_client* client;
  bufmap_slru_stats stats;
  uint64_t durable = 0;
  const void* shared;
  void* data;
  char first;

  OK(bufmap_slru_create(room, bytes, "slru", 8, &options));
  OK(bufmap_slru_attach(room, bytes, hook, &durable, &client));
  OK(bufmap_slru_zero(client, 1, &data));
  bufmap_slru_release(client);
  OK(bufmap_slru_read_exclusive(client, 1, &data));
  *(char*)data = 'x';
  OK(bufmap_slru_mark_dirty(client, 9));
  bufmap_slru_release(client);
  OK(bufmap_slru_write_back(client, 1));
  OK(bufmap_slru_flush(client));
  OK(bufmap_slru_read_shared(client, 1, &shared));
  CHECK(*(const char*)shared == 'x' && durable == 9);
  bufmap_slru_release(client);
  OK(bufmap_slru_read(client, 1, 0, &first, 1));
  CHECK(first == 'x' && bufmap_slru_recover(client) == BUFMAP_OK);
  CHECK(bufmap_slru_get_stats(client, &stats) == BUFMAP_OK && stats.writes == 1);
  OK(bufmap_slru_truncate(client, BUFMAP_SLRU_SEGMENT_PAGES));
  CHECK(bufmap_slru_read_shared(client, 1, &shared) == BUFMAP_E_NO_SUCH_PAGE);
  bufmap_slru_detach(client);
  OK(bufmap_slru_place(segment, "slru", "placed-slru", 8, &options, &placed, &placed_bytes));
}

static void use_subtrans(void) {
  bufmap_subtrans_client* client;
  bufmap_xid xid;

  OK(bufmap_subtrans_place(segment, "subtrans", "placed-subtrans", 8, &placed, &placed_bytes));
  OK(bufmap_subtrans_attach(placed, placed_bytes, &client));
  OK(bufmap_subtrans_set_parent(client, 11, 10));
  OK(bufmap_subtrans_set_parent(client, 12, 11));
  CHECK(bufmap_subtrans_parent(client, 12, &xid) == BUFMAP_OK && xid == 11);
  CHECK(bufmap_subtrans_topmost(client, 12, BUFMAP_FIRST_XID, &xid) == BUFMAP_OK && xid == 10);
  OK(bufmap_subtrans_truncate(client, 10));
  OK(bufmap_subtrans_recover(client));
  bufmap_subtrans_detach(client);
}

static void use_procarray(void) {
  const bufmap_procarray_options options = {.first_xid = 100, .reserved = {0}};
  const size_t bytes = bufmap_procarray_bytes(2, &options), parents = bufmap_subtrans_bytes(8);
  bufmap_procarray_client *writer, *reader;
  bufmap_snapshot* snapshot;
  bufmap_snapshot_info info;
  bufmap_xid xid;

  OK(bufmap_subtrans_create(second_room, parents, "subtrans", 8));
  OK(bufmap_procarray_create(room, bytes, 2, &options));
  OK(bufmap_procarray_join(room, bytes, second_room, parents, &writer));
  OK(bufmap_procarray_join(room, bytes, second_room, parents, &reader));
  CHECK(bufmap_procarray_index(writer) + bufmap_procarray_index(reader) == 1);
  OK(bufmap_procarray_begin(writer, 0));
  CHECK(bufmap_procarray_assign_xid(writer, &xid) == BUFMAP_OK && xid == 100);
  OK(bufmap_procarray_begin_sub(writer));
  OK(bufmap_procarray_commit_sub(writer));
  OK(bufmap_procarray_begin_sub(writer));
  OK(bufmap_procarray_abort_sub(writer));

  OK(bufmap_snapshot_create(&snapshot));
  OK(bufmap_procarray_begin(reader, 0));
  OK(bufmap_procarray_take_snapshot(reader, snapshot));
  OK(bufmap_procarray_commit(writer));
  OK(bufmap_snapshot_get_info(snapshot, &info));
  CHECK(bufmap_widen_xid(100, info.xmax) == xid && !info.overflowed);
  CHECK(bufmap_procarray_is_running(reader, snapshot, xid) == 1);
  CHECK(bufmap_procarray_oldest_xmin(writer) == 100);
  bufmap_procarray_release_snapshots(reader);
  OK(bufmap_procarray_abort(reader));
  CHECK(bufmap_procarray_oldest_xmin(writer) == 101 && bufmap_procarray_next_xid(writer) == 101);
  CHECK(bufmap_procarray_cached_oldest_xmin(writer) == 101);
  CHECK(bufmap_procarray_oldest_xid_in_use(writer) == 101);
  bufmap_snapshot_destroy(snapshot);
  bufmap_procarray_leave(reader);
  bufmap_procarray_leave(writer);
  CHECK(bufmap_procarray_recover(room, bytes) == 0);
  OK(bufmap_procarray_place(segment, "procs", 2, &options, &placed, &placed_bytes));
}

int main(void) {
  OK(bufmap_segment_anonymous(ROOM, NULL, &segment));
  use_segments();
  use_heap();
  use_table();
  use_hazards();
  use_compact_lock();
  use_scalable_lock();
  use_pool();
  use_slru();
  use_subtrans();
  use_procarray();
  CHECK(bufmap_declare_dead(bufmap_process_id()) == BUFMAP_E_BAD_PROCESS);
  CHECK(bufmap_segment_list(segment, NULL, 0) == 8);
  bufmap_segment_close(segment);
  return 0;
}
