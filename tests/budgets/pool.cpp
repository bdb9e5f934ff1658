// The pool's calls: instructions over a storage that does next to nothing, and system calls over
// files. Each count includes the release.
#include <bufmap/pool.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "count.hpp"

namespace bufmap::budgets {
namespace {

constexpr std::size_t kBuffers = 4096;

// A page starts with its block's number.
std::uint32_t block_in(const void* page) {
  std::uint32_t block;
  std::memcpy(&block, page, sizeof block);
  return block;
}
void set_block(void* page, std::uint32_t block) { std::memcpy(page, &block, sizeof block); }

// Every fork is endless but `kGrowing`.
struct IdleStorage {
  static constexpr Tag kGrowing{1663, 5, 1, 0, 0};

  static std::size_t page_size() { return 8192; }
  static Status read(const Tag& tag, std::span<std::byte> page) {
    set_block(page.data(), tag.block);
    return Status::ok;
  }
  static Status write(const Tag&, std::span<const std::byte>) { return Status::ok; }
  Status grow_fork(const Tag& first, std::uint32_t count) {
    grown = first.block + count;
    return Status::ok;
  }
  Result<std::uint32_t> size(const Tag& fork) const {
    return fork.relation == kGrowing.relation ? grown : UINT32_MAX - 1;
  }
  static Status drop(const Range&) { return Status::ok; }
  static Status sync() { return Status::ok; }

  std::uint32_t grown = 0;
};

class PoolInC {
 public:
  static constexpr const char* kApi = "C";

  PoolInC(const Placed<BufferPool>& pool, const Storage& storage) {
    succeed(bufmap_pool_attach(pool.memory.data(), pool.memory.size(), &storage, &client_));
  }
  PoolInC(const PoolInC&) = delete;
  PoolInC& operator=(const PoolInC&) = delete;
  ~PoolInC() { bufmap_pool_detach(client_); }

  void read(const Tag& tag) {
    bufmap_page page;
    succeed(bufmap_pool_get(client_, &tag, BUFMAP_LOCK_SHARED, &page));
    expect(block_in(page.data) == tag.block);
    bufmap_page_release(client_, &page);
  }
  void write(const Tag& tag) {
    bufmap_page page;
    succeed(bufmap_pool_get(client_, &tag, BUFMAP_LOCK_EXCLUSIVE, &page));
    succeed(bufmap_page_mark_dirty(client_, &page));
    set_block(page.data, tag.block);
    bufmap_page_release(client_, &page);
  }
  template <int kLock>
  void pin_and_lock(const Tag& tag) {
    bufmap_page page;
    succeed(bufmap_pool_get(client_, &tag, BUFMAP_LOCK_NONE, &page));
    succeed(bufmap_page_lock(client_, &page, kLock));
    expect(block_in(page.data) == tag.block);
    bufmap_page_release(client_, &page);
  }
  void view(const Tag& tag) {
    bufmap_page_view view;
    std::uint32_t block;
    succeed(bufmap_pool_view(client_, &tag, &view));
    bufmap_page_peek(&block, bufmap_page_view_data(client_, &view), sizeof block);
    succeed(bufmap_page_view_check(client_, &view));
    expect(block == tag.block);
  }
  void copy_view(const Tag& tag) {
    bufmap_page_view view;
    std::array<std::byte, 256> bytes;
    succeed(bufmap_pool_view(client_, &tag, &view));
    succeed(bufmap_page_view_read(client_, &view, 0, bytes.data(), bytes.size()));
    expect(block_in(bytes.data()) == tag.block);
  }
  void upgrade(const Tag& tag) {
    bufmap_page_view view;
    bufmap_page page;
    succeed(bufmap_pool_view(client_, &tag, &view));
    succeed(bufmap_page_view_lock(client_, &view, BUFMAP_LOCK_EXCLUSIVE, &page));
    expect(block_in(page.data) == tag.block);
    bufmap_page_release(client_, &page);
  }
  void extend(Tag fork) {
    bufmap_page page;
    succeed(bufmap_pool_extend(client_, &fork, &page));
    succeed(bufmap_page_mark_dirty(client_, &page));
    set_block(page.data, fork.block);
    bufmap_page_release(client_, &page);
  }
  void flush() { succeed(bufmap_pool_flush(client_)); }

 private:
  bufmap_pool_client* client_ = nullptr;
};

class PoolInCpp {
 public:
  static constexpr const char* kApi = "C++";

  PoolInCpp(const Placed<BufferPool>& pool, const Storage& storage)
      : client_(*pool.handle.attach(storage)) {}

  void read(const Tag& tag) {
    expect(block_in(client_.get_shared(tag)->data().data()) == tag.block);
  }
  void write(const Tag& tag) { set_block(client_.get_exclusive(tag)->modify().data(), tag.block); }
  template <int kLock>
  void pin_and_lock(const Tag& tag) {
    Result<BufferPool::Page> page = client_.get(tag);
    kLock == BUFMAP_LOCK_SHARED ? page->lock_shared() : page->lock();
    expect(block_in(page->data().data()) == tag.block);
  }
  // A caller's loop has it inline, and pays for no call and no saved register.
  BUFMAP_INLINE void view(const Tag& tag) {
    const BufferPool::View view = *client_.view(tag);
    expect(view.load<std::uint32_t>(0) == tag.block && view.is_current());
  }
  void copy_view(const Tag& tag) {
    std::array<std::byte, 256> bytes;
    succeed(client_.view(tag)->read(0, bytes));
    expect(block_in(bytes.data()) == tag.block);
  }
  void upgrade(const Tag& tag) {
    const Result<BufferPool::Page> page = client_.upgrade(*client_.view(tag), LockMode::exclusive);
    expect(block_in(page->data().data()) == tag.block);
  }
  void extend(const Tag& fork) {
    Result<BufferPool::Page> page = client_.extend(fork);
    set_block(page->modify().data(), page->tag().block);
  }
  void flush() { succeed(client_.flush()); }

 private:
  BufferPool::Client client_;
};

// Counts `use` on random ones of `pages` pages, once the pool has settled to that load.
template <class Api, auto use>
void count_random(const char* name, Api& pool, std::size_t pages) {
  std::vector<Tag> tags(kInstructions.calls);
  Random random;
  for (std::size_t i = 0; i < (pages > 2 * kBuffers ? 4 : 32) * kBuffers; ++i) {
    (pool.*use)(tag_of(random.below(pages)));
  }
  for (Tag& tag : tags) {
    tag = tag_of(random.below(pages));
  }
  count(name, Api::kApi, [&pool, tags = tags.data()](std::size_t i) { (pool.*use)(tags[i]); });
}

template <class Api>
void count_pool_instructions() {
  const Placed<BufferPool> placed({.buffers = kBuffers, .max_clients = kMaxClients});
  IdleStorage storage;
  Api pool(placed, make_storage(storage));
  count_random<Api, &Api::read>("pool miss", pool, 1000 * kBuffers);
  count_random<Api, &Api::read>("pool get, 9% missing", pool, kBuffers * 11 / 10);
  count_random<Api, &Api::read>("pool hit", pool, kBuffers / 2);
  count_random<Api, &Api::template pin_and_lock<BUFMAP_LOCK_SHARED>>("pool pin, then shared lock",
                                                                     pool, kBuffers / 2);
  count_random<Api, &Api::view>("pool view", pool, kBuffers / 2);
  count_random<Api, &Api::copy_view>("pool view, copying 256 bytes", pool, kBuffers / 2);
  count_random<Api, &Api::write>("pool write", pool, kBuffers / 2);
  count_random<Api, &Api::template pin_and_lock<BUFMAP_LOCK_EXCLUSIVE>>(
      "pool pin, then exclusive lock", pool, kBuffers / 2);
  count_random<Api, &Api::upgrade>("pool view, then exclusive lock", pool, kBuffers / 2);
  count_random<Api, &Api::read>("pool hit, hot", pool, 4);
  count_random<Api, &Api::write>("pool miss, dirty victim", pool, 1000 * kBuffers);
  count_warm("pool extension", Api::kApi,
             [&pool](std::size_t) { pool.extend(IdleStorage::kGrowing); });
}

// Other clients keep pins of every page, in a pool of 256 clients.
template <class Api>
void count_crowded_pool_instructions() {
  constexpr std::size_t kPages = kBuffers / 2, kClients = 256;
  const Placed<BufferPool> placed(
      {.buffers = kBuffers, .max_clients = kClients, .hot_after = BufferPool::kNeverHot});
  IdleStorage storage;
  Api pool(placed, make_storage(storage));
  std::deque<BufferPool::Client> others;
  std::vector<BufferPool::Page> held;
  for (std::size_t i = 1; i < kClients; ++i) {
    others.push_back(*placed.handle.attach(make_storage(storage)));
  }
  const auto pin_all = [&](BufferPool::Client& other) {
    for (std::size_t page = 0; page < kPages; ++page) {
      held.push_back(*other.get(tag_of(page)));
    }
  };
  pin_all(others[0]);
  count_random<Api, &Api::read>("pool hit, beside one pin", pool, kPages);
  std::for_each_n(others.begin() + 1, 3, pin_all);
  count_random<Api, &Api::read>("pool hit, beside four pins", pool, kPages);
  count_warm("pool hit and write, beside four", Api::kApi, [&pool](std::size_t i) {
    pool.read(tag_of(i % kPages));
    pool.write(tag_of(i % kPages));
  });
}

// A large pool predicts its pages' buffers.
template <class Api>
void count_large_pool_instructions() {
  const Placed<BufferPool> placed({.buffers = 8 * kBuffers, .max_clients = kMaxClients});
  IdleStorage storage;
  Api pool(placed, make_storage(storage));
  count_random<Api, &Api::read>("large pool hit", pool, kBuffers / 2);
  count_random<Api, &Api::view>("large pool view", pool, kBuffers / 2);
}

// Neither pool evicts a page, so each count holds one kind of work.
template <class Api>
void count_pool_system_calls(const std::string& directory) {
  constexpr std::size_t kCalls = kSystemCalls.calls;
  constexpr BufferPool::Config kConfig{.buffers = kBuffers, .max_clients = kMaxClients};
  const FileStorage files = *FileStorage::open(directory.c_str());
  const auto block = [](std::size_t i) { return tag_of(8 * i); };
  {
    const Placed<BufferPool> placed(kConfig);
    Api pool(placed, files);
    const auto extend = [&](std::size_t) { pool.extend(block(0)); };
    count_warm("file extension", Api::kApi, extend, kSystemCalls);
    pool.flush();
  }

  const Placed<BufferPool> placed(kConfig);
  Api pool(placed, files);
  const auto read = [&](std::size_t i) { pool.read(block(2 * i)); };
  // No two pages are neighbours, so the flush writes each apart.
  const auto write = [&](std::size_t i) {
    pool.write(block(2 * i));
    if (i == kCalls - 1) {
      pool.flush();
    }
  };
  const auto attach = [&](std::size_t) { const Api second(placed, files); };
  const auto open_and_attach = [&](std::size_t) {
    const FileStorage own = *FileStorage::open(directory.c_str());
    const Api second(placed, own);
  };
  count("file read", Api::kApi, read, kSystemCalls);
  count_warm("file write", Api::kApi, write, kSystemCalls);
  count_warm("pool attach", Api::kApi, attach, kSystemCalls);
  count_warm("pool attach, opening its files", Api::kApi, open_and_attach, kSystemCalls);
}

}  // namespace

void count_pool(const char* directory) {
  count_pool_instructions<PoolInC>();
  count_pool_instructions<PoolInCpp>();
  count_crowded_pool_instructions<PoolInC>();
  count_crowded_pool_instructions<PoolInCpp>();
  count_large_pool_instructions<PoolInC>();
  count_large_pool_instructions<PoolInCpp>();
  count_pool_system_calls<PoolInC>(std::string(directory) + "/pool-c");
  count_pool_system_calls<PoolInCpp>(std::string(directory) + "/pool-cpp");
}

}  // namespace bufmap::budgets
