// bufmap, through its C API, so each get and each release is a real call.
#include "pool/readers.hpp"

#include <bufmap/c/pool.h>

#include <algorithm>
#include <array>

namespace bufmap::bench::pool {
namespace {

void check(int status, const char* what) {
  if (status < 0) {
    throw std::runtime_error(std::string(what) + ": " + bufmap_strerror(status));
  }
}

bufmap_pool_options options_for(const Shape& shape) {
  bufmap_pool_options options{};
  options.page_size = shape.page_size;
  return options;
}

struct BufmapPool {
  explicit BufmapPool(const Shape& shape)
      : options(options_for(shape)),
        memory(bufmap_pool_bytes(shape.buffers, shape.max_clients, &options), shape.memory) {
    check(bufmap_pool_create(memory.data(), memory.size(), shape.buffers, shape.max_clients,
                             &options),
          "creating the pool");
  }

  bufmap_pool_options options;
  Mapping memory;
};

class PinningReader {
 public:
  explicit PinningReader(const BufmapPool& pool) {
    const bufmap_storage storage = numbered_storage(pool.options.page_size, misses);
    check(bufmap_pool_attach(pool.memory.data(), pool.memory.size(), &storage, &client_),
          "attaching");
  }
  PinningReader(const PinningReader&) = delete;
  PinningReader& operator=(const PinningReader&) = delete;
  ~PinningReader() { bufmap_pool_detach(client_); }

  std::uint32_t read(std::uint32_t number) {
    const Tag tag = tag_of(number);
    bufmap_page page;
    return bufmap_pool_get(client_, &tag, BUFMAP_LOCK_SHARED, &page) == BUFMAP_OK ? consume(page)
                                                                                  : kNoPage;
  }

  std::uint32_t write(std::uint32_t number) {
    const Tag tag = tag_of(number);
    bufmap_page page;
    if (bufmap_pool_get(client_, &tag, BUFMAP_LOCK_EXCLUSIVE, &page) != BUFMAP_OK) {
      return kNoPage;
    }
    bufmap_page_mark_dirty(client_, &page);
    change_page(page.data);
    return consume(page);
  }

  void set_ring(std::size_t buffers) {
    check(bufmap_pool_set_ring(client_, buffers), "setting a ring");
  }

  std::uint64_t misses = 0;

 protected:
  std::uint32_t consume(bufmap_page& page) {
    const std::uint32_t number = number_in(page.data);
    bufmap_page_release(client_, &page);
    return number;
  }

  bufmap_pool_client* client_ = nullptr;
};

class OptimisticReader : public PinningReader {
 public:
  using PinningReader::PinningReader;

  std::uint32_t read(std::uint32_t number) {
    const Tag tag = tag_of(number);
    bufmap_page_view view;
    std::uint32_t found = kNoPage;
    const bool valid = bufmap_pool_view(client_, &tag, &view) == BUFMAP_OK &&
                       bufmap_page_view_read(client_, &view, 0, &found, sizeof found) == BUFMAP_OK;
    return valid ? found : PinningReader::read(number);
  }
};

// An array by page number stands for where an engine would keep buffer ids, such as in its parent
// pages. Reading it is part of the cost.
class LastSeenReader : public PinningReader {
 public:
  LastSeenReader(const BufmapPool& pool, std::span<const BufferId> last_seen)
      : PinningReader(pool), last_seen_(last_seen) {}

  std::uint32_t read(std::uint32_t number) {
    const Tag tag = tag_of(number);
    bufmap_page page;
    const int status =
        bufmap_pool_get_recent(client_, &tag, last_seen_[number], BUFMAP_LOCK_SHARED, &page);
    return status == BUFMAP_OK ? consume(page) : kNoPage;
  }

 private:
  std::span<const BufferId> last_seen_;
};

// It pins a batch in one call, and then locks, reads and releases each page.
class BatchReader : public PinningReader {
 public:
  using PinningReader::PinningReader;
  ~BatchReader() { release_all(); }

  void run(const Work& work, Client& client) {
    run_drawn(work, client, [this](const auto& requests, unsigned i) {
      bufmap_page& page = pages_[i % kBatch];
      return (i % kBatch != 0 || pin(&requests[i], i == 0)) &&
             bufmap_page_lock(client_, &page, BUFMAP_LOCK_SHARED) == BUFMAP_OK &&
             consume(page) == requests[i];
    });
    client.add("misses", static_cast<double>(misses));
  }

 private:
  static constexpr unsigned kBatch = 16;
  static_assert(kDraws % kBatch == 0);

  bool pin(const std::uint32_t* numbers, bool starts_group) {
    if (starts_group) {
      release_all();  // The last group ended inside a batch.
    }
    std::array<Tag, kBatch> tags;
    std::transform(numbers, numbers + kBatch, tags.begin(), tag_of);
    return bufmap_pool_get_batch(client_, tags.data(), kBatch, pages_.data()) == BUFMAP_OK;
  }
  void release_all() {
    for (bufmap_page& page : pages_) {
      bufmap_page_release(client_, &page);
    }
  }

  std::array<bufmap_page, kBatch> pages_{};
};

class BufmapCache : public CacheOf<BufmapPool, PinningReader> {
 public:
  explicit BufmapCache(const Shape& shape) : CacheOf(shape), last_seen_(shape.buffers) {}

  std::uint64_t replay_in_ring(std::span<const std::uint32_t> pages) override {
    PinningReader reader(shared());
    reader.set_ring(32);
    return replay_with(reader, pages);
  }

  void prepare(Access access) override {
    if (access != Access::last_seen) {
      return;
    }
    const Mapping& memory = shared().memory;
    std::vector<bufmap_cached_page> pages(last_seen_.size());
    const int count = bufmap_pool_list(memory.data(), memory.size(), 0, pages.data(), pages.size());
    check(count, "listing the pool");
    for (const bufmap_cached_page& page : std::span(pages).first(static_cast<std::size_t>(count))) {
      if (const std::uint32_t number = number_of(page.tag); number < last_seen_.size()) {
        last_seen_[number] = page.buffer;
      }
    }
  }

  void run(const Work& work, Access access, Client& client) override {
    switch (access) {
      case Access::pinned:
        return run_with(PinningReader(shared()), work, client);
      case Access::optimistic:
        return run_with(OptimisticReader(shared()), work, client);
      case Access::last_seen:
        return run_with(LastSeenReader(shared(), last_seen_), work, client);
      case Access::batch:
        return BatchReader(shared()).run(work, client);
    }
  }

 private:
  std::vector<BufferId> last_seen_;
};

const Registration kBufmap({.name = "bufmap",
                            .role = Role::ours,
                            .make = make_cache<BufmapCache>,
                            .writes = true,
                            .variants = {{"bufmap_batch", Access::batch},
                                         {"bufmap_optimistic", Access::optimistic},
                                         {"bufmap_recent", Access::last_seen}}});

}  // namespace
}  // namespace bufmap::bench::pool
