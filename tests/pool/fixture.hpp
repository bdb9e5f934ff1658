// A pool over real files, and pages that say what they are.
#pragma once

#include <bufmap/pool.hpp>

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "support/await.hpp"
#include "support/fake_storage.hpp"
#include "support/files.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {

using Page = BufferPool::Page;
using PoolClient = BufferPool::Client;

inline constexpr std::uint32_t kPageSize = 512;

constexpr Tag block(std::uint32_t number, std::uint32_t relation = 7) {
  return {1, 2, relation, 0, number};
}

// Every word depends on the tag and the value, so a wrong or torn page cannot pass.
inline std::uint64_t page_word(const Tag& tag, std::uint64_t value, std::size_t index) {
  const std::uint64_t name = std::uint64_t{tag.relation} << 32 | tag.block;
  return index == 0 ? value : (name * 0x9E3779B97F4A7C15 + value) * (2 * index + 1);
}

inline void put(std::span<std::byte> page, const Tag& tag, std::uint64_t value) {
  for (std::size_t i = 0; i < page.size() / 8; ++i) {
    const std::uint64_t word = page_word(tag, value, i);
    std::memcpy(&page[8 * i], &word, 8);
  }
}

// Nothing if the page is not `tag`'s.
inline std::optional<std::uint64_t> value_in(std::span<const std::byte> page, const Tag& tag) {
  std::uint64_t words[kPageSize / 8];
  std::memcpy(words, page.data(), sizeof words);
  for (std::size_t i = 0; i < std::size(words); ++i) {
    if (words[i] != page_word(tag, words[0], i)) {
      return std::nullopt;
    }
  }
  return words[0];
}

inline std::optional<std::uint64_t> value_of(PoolClient& client, const Tag& tag) {
  const Result<Page> page = client.get_shared(tag);
  return page ? value_in(page->data(), tag) : std::nullopt;
}

inline void set_value(PoolClient& client, const Tag& tag, std::uint64_t value) {
  put(client.get_exclusive(tag)->modify(), tag, value);
}

// Files, with a hook ahead of each read and each sync.
struct HookedStorage : FakeStorage {
  explicit HookedStorage(const Storage& files) : FakeStorage(files) {
    read = [this, inner = read](const Tag& tag, std::span<std::byte> page) {
      before_read();
      return inner(tag, page);
    };
    sync = [this, inner = sync] {
      before_sync();
      return inner();
    };
  }

  std::function<void()> before_read = [] {};
  std::function<void()> before_sync = [] {};
};

class PoolTest : public testing::Test {
 protected:
  // Writes blocks whose values are zero, past the pool.
  void make_relation(std::uint32_t blocks, std::uint32_t relation = 7) {
    std::byte page[kPageSize];
    for (std::uint32_t i = 0; i < blocks; ++i) {
      put(page, block(i, relation), 0);
      ASSERT_EQ(hooks.write(block(i, relation), page), Status::ok);
    }
  }

  // Starts an empty pool, in place of any other.
  PoolClient start(std::size_t buffers, std::uint32_t hot_after = 2) {
    placed_.emplace(BufferPool::Config{buffers, 16, kPageSize, hot_after});
    return attach();
  }
  PoolClient attach() { return *pool().attach(make_storage(hooks)); }
  BufferPool& pool() { return **placed_; }
  Memory memory() const { return placed_->memory(); }
  BufferPool::Stats stats() { return pool().stats(); }

  // What a process that opens the files afresh finds.
  std::optional<std::uint64_t> stored(const Tag& tag) const {
    const FileStorage fresh = *FileStorage::open(directory.c_str(), kPageSize);
    std::byte page[kPageSize];
    return FakeStorage(fresh).read(tag, page) == Status::ok ? value_in(page, tag) : std::nullopt;
  }

  void heat(PoolClient& client, const Tag& tag) {
    const std::uint64_t before = stats().hot;
    for (int i = 0; i < 3; ++i) {
      ASSERT_TRUE(value_of(client, tag));
    }
    ASSERT_EQ(stats().hot, before + 1);
  }

  TempDirectory directory;
  FileStorage files = *FileStorage::open(directory.c_str(), kPageSize);
  HookedStorage hooks{files};

 private:
  std::optional<Placed<BufferPool>> placed_;
};

}  // namespace bufmap::test
