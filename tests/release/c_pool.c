/* What an engine does with a pool, through the released C API: hits, locks, the log, checkpoints
 * and reading ahead. It works in the current directory, which is empty. */
#include <bufmap/bufmap.h>
#ifdef WITH_URING
#include <bufmap/c/uring.h>
#endif

#include "check.h"

enum { BUFFERS = 64, PAGE = 512, BLOCKS = 8, CHECKSUM = PAGE - 1 };

static alignas(128) char room[1 << 20];
static const bufmap_tag first = {.tablespace = 1, .database = 2, .relation = 3};
static uint64_t durable;

static bufmap_tag block_of(uint32_t block) {
  bufmap_tag tag = first;
  tag.block = block;
  return tag;
}

static unsigned char* bytes_of(const bufmap_page* page) { return page->data; }

static int flush_log(void* context, uint64_t position) {
  uint64_t* end = context;
  *end = position > *end ? position : *end;
  return BUFMAP_OK;
}

static void checksum(void* context, const bufmap_tag* tag, void* copy) {
  unsigned char* page = copy;
  CHECK(context == &durable && tag->relation == first.relation);
  page[CHECKSUM] = (unsigned char)~page[0];
}

static int verify(void* context, const bufmap_tag* tag, const void* data) {
  const unsigned char* page = data;
  CHECK(context == &durable && tag->relation == first.relation);
  return (page[CHECKSUM] ^ page[0]) == 0xFF ? BUFMAP_OK : BUFMAP_E_BAD_PAGE;
}

static bufmap_pool_client* attach_to_new_pool(const bufmap_storage* storage) {
  const bufmap_pool_options options = {.page_size = PAGE};
  const bufmap_pool_hooks hooks = {
      .context = &durable, .flush_log = flush_log, .checksum = checksum, .verify = verify};
  bufmap_pool_client* client;
  OK(bufmap_pool_create(room, sizeof room, BUFFERS, 2, &options));
  OK(bufmap_pool_attach(room, sizeof room, storage, &client));
  OK(bufmap_pool_set_hooks(client, &hooks));
  return client;
}

/* Afterwards each block starts with its number. */
static void write_blocks(bufmap_pool_client* client) {
  const bufmap_range one = {BUFMAP_SCOPE_BLOCKS, first, 0};
  bufmap_tag tag = first;
  bufmap_page pages[BLOCKS];
  bufmap_checkpoint* checkpoint;
  uint64_t oldest;
  size_t remaining, written;

  OK(bufmap_pool_extend_by(client, &tag, BLOCKS, pages));
  for (uint32_t block = 0; block < BLOCKS; ++block) {
    OK(bufmap_page_mark_dirty(client, &pages[block]));
    bytes_of(&pages[block])[0] = (unsigned char)block;
    OK(bufmap_page_set_log_position(client, &pages[block], 100U + block));
    bufmap_page_release(client, &pages[block]);
  }
  OK(bufmap_pool_flush_range(client, &one));
  CHECK(bufmap_pool_oldest_log_position(client, &oldest) == BUFMAP_OK && oldest == 101);
  OK(bufmap_checkpoint_begin(client, &checkpoint));
  CHECK(bufmap_checkpoint_step(checkpoint, 0, &remaining) == BUFMAP_OK && remaining == BLOCKS - 1);
  while (remaining != 0) {
    OK(bufmap_checkpoint_step(checkpoint, 2, &remaining));
  }
  bufmap_checkpoint_end(checkpoint);
  CHECK(durable == 100 + BLOCKS - 1);
  CHECK(bufmap_pool_clean(client, 64, &written) == BUFMAP_OK && written == 0);
}

static void get_pages(bufmap_pool_client* client) {
  const bufmap_tag tags[] = {block_of(5), block_of(2)};
  bufmap_page page, pages[2];
  bufmap_page_view view;
  unsigned char byte;

  OK(bufmap_pool_get_batch(client, tags, 2, pages));
  OK(bufmap_pool_get_recent(client, &tags[0], pages[1].buffer, BUFMAP_LOCK_SHARED, &page));
  CHECK(page.buffer == pages[0].buffer && bytes_of(&page)[0] == 5);
  bufmap_page_release(client, &page);
  bufmap_page_release(client, &pages[0]);

  OK(bufmap_pool_view(client, &tags[1], &view));
  CHECK(bufmap_page_view_read(client, &view, 0, &byte, 1) == BUFMAP_OK && byte == 2);
  OK(bufmap_page_lock_for(client, &pages[1], BUFMAP_LOCK_SHARED, 1000000));
  OK(bufmap_page_mark_hint(client, &pages[1]));
  CHECK(bufmap_page_try_upgrade(client, &pages[1]) == 1);
  OK(bufmap_page_downgrade(client, &pages[1]));
  CHECK(bufmap_page_mark_dirty(client, &pages[1]) == BUFMAP_E_LOCK_STATE);
  OK(bufmap_page_unlock(client, &pages[1]));
  OK(bufmap_page_lock_for_cleanup(client, &pages[1], INT64_MAX));
  bufmap_page_release(client, &pages[1]);
  CHECK(bufmap_page_view_read(client, &view, 0, &byte, 1) == BUFMAP_E_PAGE_CHANGED);

  OK(bufmap_pool_get_zeroed(client, &tags[0], &page));
  CHECK(bytes_of(&page)[0] == 0 && page.lock == BUFMAP_LOCK_EXCLUSIVE);
  bytes_of(&page)[0] = 5;
  bufmap_page_release(client, &page);
}

static void run_pool(bufmap_pool_client* client) {
  bufmap_cached_page pages[BUFFERS];
  bufmap_pool_counters counters;
  bufmap_pool_stats stats;
  int dirty = 0;

  CHECK(bufmap_pool_list(room, sizeof room, 0, pages, BUFFERS) == BLOCKS);
  for (int i = 0; i < BLOCKS; ++i) {
    dirty += (pages[i].flags & BUFMAP_PAGE_DIRTY) != 0;
  }
  OK(bufmap_pool_get_counters(room, sizeof room, &counters));
  CHECK(dirty == 2 && counters.checkpoint_writes == BLOCKS && counters.reads == 0);
  OK(bufmap_pool_resize(client, BUFFERS / 2));
  CHECK(bufmap_pool_get_stats(room, sizeof room, &stats) == BUFMAP_OK);
  CHECK(stats.buffers == BUFFERS / 2);
  OK(bufmap_pool_flush(client));
}

static void read_ahead(const bufmap_storage* storage) {
  bufmap_pool_client* client = attach_to_new_pool(storage);
  bufmap_read_stream* stream;
  bufmap_page page;
  bufmap_tag tag;

  CHECK(bufmap_pool_try_get(client, &first, &page) == BUFMAP_E_NOT_CACHED);
  OK(bufmap_pool_prefetch(client, &first, 1));
  OK(bufmap_pool_set_ring(client, 32));
  OK(bufmap_read_stream_open(client, 0, &stream));
  OK(bufmap_read_stream_add(stream, &first, BLOCKS));
  for (uint32_t block = 0; block < BLOCKS; ++block) {
    OK(bufmap_read_stream_next(stream, BUFMAP_LOCK_SHARED, &tag, &page));
    CHECK(tag.block == block && bytes_of(&page)[0] == block);
    bufmap_page_release(client, &page);
  }
  CHECK(bufmap_read_stream_next(stream, BUFMAP_LOCK_NONE, NULL, &page) == BUFMAP_NONE);
  bufmap_read_stream_close(stream);
  OK(bufmap_pool_try_get(client, &tag, &page));
  bufmap_page_release(client, &page);
  bufmap_pool_detach(client);
}

static bufmap_storage files;
static int joined_reads;

static int read_pages(void* context, const bufmap_tag* tag, void* const* pages, uint32_t count) {
  int status = BUFMAP_OK;
  for (uint32_t i = 0; i < count && status == BUFMAP_OK; ++i) {
    const bufmap_tag next = block_of(tag->block + i);
    status = files.read(context, &next, pages[i]);
  }
  ++joined_reads;
  return status;
}

static void extend_a_storage(void) {
  const bufmap_storage_extensions extensions = {
      .read = files.read, .write = files.write, .read_pages = read_pages};
  bufmap_storage own = files;
  OK(bufmap_storage_set_extensions(&own, &extensions));
  read_ahead(&own);
  CHECK(joined_reads > 0);
}

int main(void) {
  const bufmap_file_storage_options options = {.open_files = 500};
  OK(bufmap_file_storage_open_with("data", PAGE, &options, &files));
  bufmap_pool_client* client = attach_to_new_pool(&files);
  write_blocks(client);
  get_pages(client);
  run_pool(client);
  bufmap_pool_detach(client);

  read_ahead(&files);
  extend_a_storage();
#ifdef WITH_URING
  bufmap_storage queued = files;
  const int status = bufmap_uring_storage(&files, &queued);
  CHECK(status == BUFMAP_OK || status == BUFMAP_E_URING_UNAVAILABLE);
  read_ahead(&queued);
#endif
  bufmap_file_storage_close(&files);
  return 0;
}
