#include <bufmap/c/pool.h>
#include <bufmap/c/pool_io.h>
#include <bufmap/c/read_stream.h>

#include "c_api/bridge.hpp"
#include "c_api/segment.hpp"
#include "memory/mapping.hpp"
#include "pool/instance.hpp"

using namespace bufmap;
using namespace bufmap::detail;

struct bufmap_pool_client {
  explicit bufmap_pool_client(pool::Session<PoolDesign>&& session) : core(std::move(session)) {}

  PoolClient core;
};

struct bufmap_checkpoint {
  pool::Checkpoint<PoolDesign> core;
};

struct bufmap_read_stream {
  pool::Stream<PoolDesign> core;
};

namespace {

Result<BufferPool::Config> pool_config(size_t buffers, size_t max_clients,
                                       const bufmap_pool_options* options) {
  BufferPool::Config config{.buffers = buffers, .max_clients = max_clients};
  if (options != nullptr) {
    if (!all_zero(options->reserved) || options->host_bytes > BufferPool::kMaxHostBytes) {
      return Status::bad_option;
    }
    config.page_size = options->page_size != 0 ? options->page_size : config.page_size;
    config.hot_after = options->hot_after;
    config.seed = options->seed;
    config.host_bytes = static_cast<std::uint32_t>(options->host_bytes);
  }
  return config;
}

bool is_lock(int mode) { return mode == BUFMAP_LOCK_SHARED || mode == BUFMAP_LOCK_EXCLUSIVE; }
bool is_mode(int mode) { return mode == BUFMAP_LOCK_NONE || is_lock(mode); }

// Empties `*out`, so that it is safe to use or release after any error.
template <class Out>
bool can_get(const bufmap_pool_client* client, const bufmap_tag* tag, Out* out) {
  if (out != nullptr) {
    *out = {};
  }
  return client != nullptr && tag != nullptr && out != nullptr;
}

[[gnu::cold]] int refuse(bufmap_page* page, int code) {
  if (page != nullptr) {
    *page = {};
  }
  return code;
}

// The rarer modes are out of line, so that the shared one does not pay for their registers.
template <LockMode kMode>
[[gnu::noinline]] int get(bufmap_pool_client& client, const Tag& tag, bufmap_page& page) {
  return to_code(client.core.get<kMode>(tag, page));
}

// Where the C++ Page would abort, C gets an error.
BUFMAP_INLINE int check_page(const bufmap_pool_client* client, const bufmap_page* page,
                             bool locked) {
  if (client == nullptr || page == nullptr || page->data == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  if (client->core.is_inherited()) {
    return BUFMAP_E_INHERITED;
  }
  return is_lock(page->lock) == locked ? BUFMAP_OK : BUFMAP_E_LOCK_STATE;
}

BUFMAP_INLINE int check_lock(const bufmap_pool_client* client, const bufmap_page* page, int held) {
  const int code = check_page(client, page, true);
  return code == BUFMAP_OK && page->lock != held ? BUFMAP_E_LOCK_STATE : code;
}

[[gnu::noinline]] int check_and_dirty(bufmap_pool_client* client, const bufmap_page* page) {
  const int code = check_lock(client, page, BUFMAP_LOCK_EXCLUSIVE);
  if (code == BUFMAP_OK) {
    client->core.mark_dirty(*page);
  }
  return code;
}

BUFMAP_INLINE int lock_until(bufmap_pool_client* client, bufmap_page* page, int lock,
                             Instant deadline) {
  const int code = is_lock(lock) ? check_page(client, page, false) : BUFMAP_E_BAD_OPTION;
  return code == BUFMAP_OK ? to_code(client->core.lock(*page, LockMode{lock}, deadline)) : code;
}

Instant deadline_in(int64_t nanoseconds) {
  return deadline_after(std::chrono::nanoseconds(nanoseconds));
}

Result<BufferPool> open_to_read(const void* memory, size_t bytes) {
  return BufferPool::open(to_memory(const_cast<void*>(memory), bytes));
}

}  // namespace

size_t bufmap_pool_bytes(size_t buffers, size_t max_clients, const bufmap_pool_options* options) {
  const auto config = pool_config(buffers, max_clients, options);
  return config ? to_bytes(BufferPool::bytes(*config)) : 0;
}

int bufmap_pool_create(void* memory, size_t bytes, size_t buffers, size_t max_clients,
                       const bufmap_pool_options* options) {
  const auto config = pool_config(buffers, max_clients, options);
  return to_code(config ? BufferPool::create(to_memory(memory, bytes), *config).status()
                        : config.status());
}

int bufmap_pool_place(bufmap_segment* segment, const char* name, size_t buffers, size_t max_clients,
                      const bufmap_pool_options* options, void** memory, size_t* bytes) {
  return place_memory<BufferPool>(segment, name, pool_config(buffers, max_clients, options), memory,
                                  bytes);
}

int bufmap_pool_attach(void* memory, size_t bytes, const bufmap_storage* storage,
                       bufmap_pool_client** client) {
  return new_handle(client, [&]() -> Result<pool::Session<PoolDesign>> {
    if (storage == nullptr) {
      return Status::null_argument;
    }
    const Result<SharedPool> pool = open_pool(to_memory(memory, bytes));
    if (!pool) {
      return pool.status();
    }
    leave_out_of_dumps({pool->page(0), pool->page(pool->buffers)});
    return PoolClient::attach(*pool, *storage);
  });
}

void bufmap_pool_detach(bufmap_pool_client* client) { destroy_private(client); }

int bufmap_pool_get(bufmap_pool_client* client, const bufmap_tag* tag, int lock,
                    bufmap_page* page) {
  // With the mode tested first, it need not be saved from the register that the page then takes.
  const auto has_all = [&] { return client != nullptr && tag != nullptr && page != nullptr; };
  if (lock == BUFMAP_LOCK_SHARED && has_all()) [[likely]] {
    return to_code(client->core.get<LockMode::shared>(*tag, *page));
  }
  if (lock == BUFMAP_LOCK_EXCLUSIVE && has_all()) [[likely]] {
    return get<LockMode::exclusive>(*client, *tag, *page);
  }
  if (!has_all()) {
    return refuse(page, BUFMAP_E_NULL_ARGUMENT);
  }
  return lock == BUFMAP_LOCK_NONE ? get<LockMode::none>(*client, *tag, *page)
                                  : refuse(page, BUFMAP_E_BAD_OPTION);
}

int bufmap_pool_get_recent(bufmap_pool_client* client, const bufmap_tag* tag, int32_t buffer,
                           int lock, bufmap_page* page) {
  if (!can_get(client, tag, page)) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  if (!is_mode(lock)) {
    return BUFMAP_E_BAD_OPTION;
  }
  return to_code(client->core.get_recent(*tag, buffer, LockMode{lock}, *page));
}

int bufmap_pool_get_batch(bufmap_pool_client* client, const bufmap_tag* tags, size_t count,
                          bufmap_page* pages) {
  if (client == nullptr || ((tags == nullptr || pages == nullptr) && count != 0)) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return count > BUFMAP_POOL_MAX_PINS
             ? BUFMAP_E_TOO_MANY_PINS
             : to_code(client->core.get_batch({tags, count}, {pages, count}));
}

int bufmap_pool_view(bufmap_pool_client* client, const bufmap_tag* tag, bufmap_page_view* view) {
  return can_get(client, tag, view) ? to_code(client->core.view(*tag, *view))
                                    : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_page_view_read(const bufmap_pool_client* client, const bufmap_page_view* view,
                          size_t offset, void* bytes, size_t size) {
  if (client == nullptr || view == nullptr || (bytes == nullptr && size != 0)) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  if (!client->core.views().is_sound(*view)) {
    return BUFMAP_E_NOT_CACHED;
  }
  const pool::Locator& locator = client->core.locator();
  return to_code(pool::read_view(locator.label(view->buffer), view->version,
                                 {locator.page(view->buffer), locator.page_size}, offset,
                                 to_memory(bytes, size)));
}

const void* bufmap_page_view_data(const bufmap_pool_client* client, const bufmap_page_view* view) {
  return client != nullptr && view != nullptr && client->core.views().is_sound(*view)
             ? client->core.locator().page(view->buffer)
             : nullptr;
}

int bufmap_page_view_check(const bufmap_pool_client* client, const bufmap_page_view* view) {
  if (client == nullptr || view == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  if (!client->core.views().is_sound(*view)) {
    return BUFMAP_E_NOT_CACHED;
  }
  return client->core.locator().label(view->buffer).is_unchanged(view->version)
             ? BUFMAP_OK
             : BUFMAP_E_PAGE_CHANGED;
}

int bufmap_page_view_lock(bufmap_pool_client* client, const bufmap_page_view* view, int lock,
                          bufmap_page* page) {
  if (client == nullptr || view == nullptr || page == nullptr || !is_mode(lock)) {
    return refuse(page, is_mode(lock) ? BUFMAP_E_NULL_ARGUMENT : BUFMAP_E_BAD_OPTION);
  }
  *page = {};
  return to_code(client->core.views().upgrade(*view, LockMode{lock}, *page));
}

int bufmap_pool_get_range(bufmap_pool_client* client, const bufmap_tag* first, size_t count,
                          bufmap_page* pages) {
  if (client == nullptr || first == nullptr || (pages == nullptr && count != 0)) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return count > BUFMAP_POOL_MAX_PINS ? BUFMAP_E_TOO_MANY_PINS
                                      : to_code(client->core.get_range(*first, {pages, count}));
}

int bufmap_pool_set_ring(bufmap_pool_client* client, size_t buffers) {
  return client != nullptr ? to_code(client->core.set_ring(buffers)) : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_pool_extend(bufmap_pool_client* client, bufmap_tag* tag, bufmap_page* page) {
  return can_get(client, tag, page) ? bufmap_pool_extend_by(client, tag, 1, page)
                                    : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_pool_size(bufmap_pool_client* client, const bufmap_tag* fork, uint32_t* blocks) {
  if (client == nullptr || fork == nullptr || blocks == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return give(blocks, client->core.size(*fork));
}

int bufmap_pool_flush(bufmap_pool_client* client) {
  return client != nullptr ? to_code(client->core.flush()) : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_pool_drop(bufmap_pool_client* client, const bufmap_range* range) {
  return client != nullptr && range != nullptr ? to_code(client->core.drop(Range(*range)))
                                               : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_pool_truncate(bufmap_pool_client* client, const bufmap_tag* fork, uint32_t blocks) {
  if (fork == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  Tag first = *fork;
  first.block = blocks;
  return bufmap_pool_drop(client, &Range::blocks(first).fields());
}

int bufmap_pool_forget(bufmap_pool_client* client, const bufmap_range* range) {
  return client != nullptr && range != nullptr ? to_code(client->core.forget(Range(*range)))
                                               : BUFMAP_E_NULL_ARGUMENT;
}

void* bufmap_page_host_data(const bufmap_pool_client* client, const bufmap_page* page) {
  if (client == nullptr || page == nullptr || page->data == nullptr ||
      client->core.is_inherited()) {
    return nullptr;
  }
  const std::span<std::byte> bytes = client->core.host_data(*page);
  return bytes.empty() ? nullptr : bytes.data();
}

int bufmap_page_lock(bufmap_pool_client* client, bufmap_page* page, int lock) {
  return lock_until(client, page, lock, kNever);
}

int bufmap_page_try_lock(bufmap_pool_client* client, bufmap_page* page, int lock) {
  const int code = bufmap_page_lock_for(client, page, lock, 0);
  return code == BUFMAP_OK || code == BUFMAP_E_TIMED_OUT ? int{code == BUFMAP_OK} : code;
}

int bufmap_page_lock_for(bufmap_pool_client* client, bufmap_page* page, int lock,
                         int64_t nanoseconds) {
  return lock_until(client, page, lock, deadline_in(nanoseconds));
}

int bufmap_page_lock_for_cleanup(bufmap_pool_client* client, bufmap_page* page,
                                 int64_t nanoseconds) {
  const int code = check_page(client, page, false);
  return code == BUFMAP_OK ? to_code(client->core.lock_for_cleanup(*page, deadline_in(nanoseconds)))
                           : code;
}

int bufmap_page_try_upgrade(bufmap_pool_client* client, bufmap_page* page) {
  const int code = check_lock(client, page, BUFMAP_LOCK_SHARED);
  return code == BUFMAP_OK ? int{client->core.try_upgrade(*page)} : code;
}

int bufmap_page_downgrade(bufmap_pool_client* client, bufmap_page* page) {
  const int code = check_lock(client, page, BUFMAP_LOCK_EXCLUSIVE);
  if (code == BUFMAP_OK) {
    client->core.downgrade(*page);
  }
  return code;
}

int bufmap_page_unlock(bufmap_pool_client* client, bufmap_page* page) {
  const int code = check_page(client, page, true);
  if (code == BUFMAP_OK) {
    client->core.unlock(*page);
  }
  return code;
}

int bufmap_page_mark_dirty(bufmap_pool_client* client, const bufmap_page* page) {
  return client != nullptr && page != nullptr && client->core.try_dirty_quickly(*page)
             ? BUFMAP_OK
             : check_and_dirty(client, page);
}

int bufmap_page_mark_hint(bufmap_pool_client* client, const bufmap_page* page) {
  const int code = check_page(client, page, true);
  if (code == BUFMAP_OK) {
    client->core.mark_dirty(*page);
  }
  return code;
}

void bufmap_page_release(bufmap_pool_client* client, bufmap_page* page) {
  if (client != nullptr && page != nullptr) {
    client->core.release(*page);
  }
}

int bufmap_pool_release_all(bufmap_pool_client* client) {
  return client != nullptr ? to_code(client->core.release_all()) : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_pool_resize(bufmap_pool_client* client, size_t buffers) {
  return client != nullptr ? to_code(resize_pool(client->core, buffers)) : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_pool_get_counters(const void* memory, size_t bytes, bufmap_pool_counters* counters) {
  if (counters == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const Result<BufferPool> pool = open_to_read(memory, bytes);
  return give(counters, pool ? pool->counters() : pool.status());
}

int bufmap_pool_list(const void* memory, size_t bytes, int32_t first, bufmap_cached_page* pages,
                     size_t count) {
  if (pages == nullptr && count != 0) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const Result<BufferPool> pool = open_to_read(memory, bytes);
  return to_count(pool ? pool->list(first, {pages, count}) : pool.status());
}

int bufmap_pool_get_stats(const void* memory, size_t bytes, bufmap_pool_stats* stats) {
  if (stats == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const auto pool = open_to_read(memory, bytes);
  *stats = pool ? pool->stats() : bufmap_pool_stats{};
  return to_code(pool.status());
}

int bufmap_pool_recover(void* memory, size_t bytes) {
  const auto pool = BufferPool::open(to_memory(memory, bytes));
  return to_count(pool ? pool->recover() : pool.status());
}

int bufmap_pool_set_hooks(bufmap_pool_client* client, const bufmap_pool_hooks* hooks) {
  return client != nullptr && hooks != nullptr ? to_code(client->core.set_hooks(*hooks))
                                               : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_page_set_log_position(bufmap_pool_client* client, const bufmap_page* page,
                                 uint64_t position) {
  const int code = bufmap_page_mark_dirty(client, page);  // It checks the page and its lock.
  if (code == BUFMAP_OK) {
    client->core.set_log_position(*page, position);
  }
  return code;
}

int bufmap_pool_oldest_log_position(bufmap_pool_client* client, uint64_t* position) {
  if (client == nullptr || position == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return give(position, client->core.oldest_log_position());
}

int bufmap_pool_clean(bufmap_pool_client* client, size_t budget, size_t* written) {
  return bufmap_pool_clean_for(client, budget, 0, written);
}

int bufmap_pool_clean_for(bufmap_pool_client* client, size_t budget, int64_t nanoseconds,
                          size_t* written) {
  return client != nullptr && written != nullptr
             ? to_code(client->core.clean(budget, *written, deadline_in(nanoseconds)))
             : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_pool_flush_range(bufmap_pool_client* client, const bufmap_range* range) {
  return bufmap_pool_write_range(client, range, BUFMAP_SYNC_ALL);
}

int bufmap_pool_write_range(bufmap_pool_client* client, const bufmap_range* range, int sync) {
  return client != nullptr && range != nullptr
             ? to_code(client->core.flush(Range(*range), BufferPool::Sync{sync}))
             : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_checkpoint_begin(bufmap_pool_client* client, bufmap_checkpoint** checkpoint) {
  return new_handle(checkpoint, [&] {
    return client != nullptr ? client->core.begin_checkpoint() : Status::null_argument;
  });
}

int bufmap_checkpoint_step(bufmap_checkpoint* checkpoint, size_t budget, size_t* remaining) {
  if (checkpoint == nullptr || remaining == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const Status status = checkpoint->core.step(budget);
  *remaining = checkpoint->core.remaining();
  return to_code(status);
}

void bufmap_checkpoint_end(bufmap_checkpoint* checkpoint) { destroy_private(checkpoint); }

int bufmap_pool_extend_by(bufmap_pool_client* client, bufmap_tag* tag, size_t count,
                          bufmap_page* pages) {
  if (client == nullptr || tag == nullptr || (pages == nullptr && count != 0)) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  if (count > BUFMAP_POOL_MAX_PINS) {
    return BUFMAP_E_TOO_MANY_PINS;
  }
  const Status status = client->core.extend(*tag, {pages, count});
  if (status == Status::ok && count != 0) {
    *tag = client->core.tag(pages[0]);
  }
  return to_code(status);
}

int bufmap_pool_get_zeroed(bufmap_pool_client* client, const bufmap_tag* tag, bufmap_page* page) {
  return can_get(client, tag, page) ? to_code(client->core.get_zeroed(*tag, *page))
                                    : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_pool_try_get(bufmap_pool_client* client, const bufmap_tag* tag, bufmap_page* page) {
  return can_get(client, tag, page) ? to_code(client->core.try_get(*tag, *page))
                                    : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_pool_prefetch(bufmap_pool_client* client, const bufmap_tag* first, size_t count) {
  return client != nullptr && first != nullptr ? to_code(client->core.prefetch(*first, count))
                                               : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_pool_poll_reads(bufmap_pool_client* client, int* descriptor) {
  if (client == nullptr || descriptor == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const Result<BufferPool::PendingReads> pending = client->core.reads().poll();
  *descriptor = pending ? pending->descriptor : -1;
  return pending ? pending->count : to_code(pending.status());
}

int bufmap_read_stream_open(bufmap_pool_client* client, uint32_t depth,
                            bufmap_read_stream** stream) {
  return new_handle(stream, [&] {
    return client != nullptr ? pool::Stream<PoolDesign>::open(client->core, depth)
                             : Status::null_argument;
  });
}

int bufmap_read_stream_add(bufmap_read_stream* stream, const bufmap_tag* first, size_t count) {
  return stream != nullptr && first != nullptr ? to_code(stream->core.add(*first, count))
                                               : BUFMAP_E_NULL_ARGUMENT;
}

int bufmap_read_stream_next(bufmap_read_stream* stream, int lock, bufmap_tag* tag,
                            bufmap_page* page) {
  if (page != nullptr) {
    *page = {};
  }
  if (stream == nullptr || page == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  if (!is_mode(lock)) {
    return BUFMAP_E_BAD_OPTION;
  }
  if (const std::optional<Tag> next = stream->core.peek(); next && tag != nullptr) {
    *tag = *next;
  }
  const Status status = stream->core.next(LockMode{lock}, *page);
  return status == Status::ok && page->data == nullptr ? BUFMAP_NONE : to_code(status);
}

void bufmap_read_stream_close(bufmap_read_stream* stream) { destroy_private(stream); }
