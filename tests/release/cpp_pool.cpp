// What an engine does with a pool, through the released C++ API: hits, locks, the log, checkpoints
// and reading ahead. It works in the current directory, which is empty.
#include <bufmap/pool.hpp>
#include <bufmap/pool_io.hpp>
#include <bufmap/read_stream.hpp>
#include <bufmap/segment.hpp>
#ifdef WITH_URING
#include <bufmap/uring.hpp>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "check.h"

namespace {

using namespace bufmap;
using namespace std::chrono_literals;

constexpr BufferPool::Config kConfig{.buffers = 64, .max_clients = 2, .page_size = 512};
constexpr std::uint32_t kBlocks = 8;

constexpr Tag block_of(std::uint32_t block) { return {1, 2, 3, 0, block}; }

struct Engine {
  explicit Engine(const Storage& storage) : client(*pool.attach(storage)) {}

  Segment segment = *Segment::anonymous({*BufferPool::bytes(kConfig)});
  BufferPool pool = *segment.place<BufferPool>("pool", kConfig);
  BufferPool::Client client;
};

// Afterwards each block starts with its number.
void write_blocks(BufferPool::Client& client) {
  static std::uint64_t durable;
  durable = 0;
  PoolHooks hooks{};
  hooks.flush_log = [](void*, std::uint64_t position) {
    durable = std::max(durable, position);
    return 0;
  };
  OK(client.set_hooks(hooks));
  std::array<BufferPool::Page, kBlocks> pages;
  OK(client.extend(block_of(0), pages));
  for (BufferPool::Page& page : pages) {
    page.modify()[0] = static_cast<std::byte>(page.tag().block);
    page.set_log_position(100 + page.tag().block);
    page.release();
  }
  OK(client.flush(Range::blocks(block_of(0), 0)));
  CHECK(*client.oldest_log_position() == 101);
  auto checkpoint = client.begin_checkpoint();
  CHECK(*checkpoint->step(0) == kBlocks - 1);
  while (*checkpoint->step(2) != 0) {
  }
  CHECK(durable == 100 + kBlocks - 1 && *client.clean(64) == 0);
}

void get_pages(BufferPool::Client& client) {
  const Tag tags[] = {block_of(5), block_of(2)};
  std::array<BufferPool::Page, 2> pages;
  OK(client.get_batch(tags, pages));
  CHECK(client.get_recent(tags[0], pages[1].buffer())->buffer() == pages[0].buffer());
  CHECK(client.get_recent(tags[0], -1, LockMode::shared)->data()[0] == std::byte{5});
  pages[0].release();

  BufferPool::Page& page = pages[1];
  std::array<std::byte, 64> header{};
  const auto view = client.view(tags[1]);
  OK(view->read(0, header));
  CHECK(header[0] == std::byte{2} && view->buffer() == page.buffer());
  OK(page.lock_for(LockMode::shared, 1ms));
  page.modify_hint(
      [](std::span<std::byte> bytes) { std::atomic_ref(bytes[1]).store(std::byte{1}); });
  CHECK(view->is_current() && page.try_upgrade());
  page.downgrade();
  page.unlock_shared();
  OK(page.lock_for_cleanup());
  page.unlock();
  OK(page.lock_for_cleanup(1s));
  page.release();
  CHECK(view->read(0, header) == Status::page_changed);

  page = *client.get_zeroed(tags[0]);
  CHECK(page.data()[0] == std::byte{0});
  page.modify()[0] = std::byte{5};
}

void run_pool(const BufferPool& pool, BufferPool::Client& client) {
  std::array<BufferPool::CachedPage, kConfig.buffers> pages{};
  CHECK(*pool.list(0, pages) == kBlocks && pages[0].tag.relation == 3);
  CHECK(pool.counters()->checkpoint_writes == kBlocks && pool.stats().dirty == 2);
  OK(client.resize(kConfig.buffers / 2));
  CHECK(pool.stats().buffers == kConfig.buffers / 2);
  OK(client.flush());
}

void read_ahead(const Storage& storage) {
  Engine engine(storage);
  BufferPool::Client& client = engine.client;
  CHECK(client.try_get(block_of(0)).status() == Status::not_cached);
  OK(client.prefetch(block_of(0)));
  OK(client.set_ring(32));
  auto stream = client.open_stream();
  OK(stream->add(block_of(0), kBlocks));
  std::uint32_t block = 0;
  for (; stream->peek(); ++block) {
    CHECK(stream->next_shared()->data()[0] == static_cast<std::byte>(block));
  }
  CHECK(block == kBlocks && !*stream->next() && client.try_get(block_of(block - 1)).ok());
  OK(stream->add(block_of(1)));
  CHECK(stream->next_exclusive()->tag() == block_of(1));
}

// A host's storage in memory, with each member that make_storage() looks for.
struct Extended {
  static std::size_t page_size() { return kConfig.page_size; }
  Status read(const Tag& tag, std::span<std::byte> page) const {
    std::ranges::fill(page, starts.at(tag.block));
    return Status::ok;
  }
  Status write(const Tag& tag, std::span<const std::byte> page) {
    starts.at(tag.block) = page[0];
    return Status::ok;
  }
  Result<std::uint32_t> size(const Tag&) const { return blocks; }
  static Status drop(const Range&) { return Status::read_only; }
  static Status sync() { return Status::ok; }

  Status bind_pool(std::uint64_t) {
    ++bound;
    return Status::ok;
  }
  void unbind_pool(std::uint64_t) { --bound; }
  Status read_pages(Tag tag, std::span<void* const> pages) {
    for (void* page : pages) {
      OK(read(tag, {static_cast<std::byte*>(page), page_size()}));
      ++tag.block;
    }
    ++joined_reads;
    return Status::ok;
  }
  Status write_pages(Tag tag, std::span<const void* const> pages) {
    for (const void* page : pages) {
      OK(write(tag, {static_cast<const std::byte*>(page), page_size()}));
      ++tag.block;
    }
    ++joined_writes;
    return Status::ok;
  }
  Status grow_fork(const Tag&, std::uint32_t count) {
    blocks += count;
    return Status::ok;
  }

  std::array<std::byte, kBlocks> starts{};
  std::uint32_t blocks = 0;
  int bound = 0, joined_reads = 0, joined_writes = 0;
};

void use_storage(const Storage& storage) {
  {
    Engine engine(storage);
    write_blocks(engine.client);
    get_pages(engine.client);
    run_pool(engine.pool, engine.client);
  }
  read_ahead(storage);
}

}  // namespace

int main() {
  const FileStorage files = *FileStorage::open("data", kConfig.page_size, {.open_files = 500});
  use_storage(files);
#ifdef WITH_URING
  const auto queued = uring::make_storage(files);
  CHECK(queued || queued.status() == Status::uring_unavailable);
  read_ahead(queued ? *queued : files);
#endif

  Extended backend;
  Storage own = make_storage(backend);
  use_storage(own);
  CHECK(backend.bound == 0 && backend.joined_writes > 0 && backend.joined_reads > 0);
  OK(set_extensions(own, nullptr));
  backend.joined_reads = 0;
  read_ahead(own);
  CHECK(backend.joined_reads == 0);
}
