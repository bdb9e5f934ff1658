// What each release's sample holds. Its writer and its tests share these definitions.
#pragma once

#include <bufmap/allocator.hpp>
#include <bufmap/hazard.hpp>
#include <bufmap/lwlock.hpp>
#include <bufmap/pool.hpp>
#include <bufmap/procarray.hpp>
#include <bufmap/scalable_lwlock.hpp>
#include <bufmap/segment.hpp>
#include <bufmap/slru.hpp>
#include <bufmap/subtrans.hpp>
#include <bufmap/table.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "support/fake_storage.hpp"

namespace bufmap::test::sample {

// An SLRU records the absolute path of its directory, so the sample has one fixed home.
inline constexpr char kHome[] = "/tmp/bufmap-sample";

inline constexpr std::size_t kRegions = 9;
inline constexpr std::uint32_t kPageSize = 512;

inline constexpr Table::Config kTable{.capacity = 64, .max_clients = 3, .seed = 7};
inline constexpr Heap::Config kHeap{.capacity = 48 << 10};
inline constexpr ProcArray::Config kProcs{
    .max_clients = 3, .first_xid = 1000, .cached_subxids = 1, .max_xid_age = 1 << 20};
inline constexpr BufferPool::Config kPool{
    .buffers = 8, .max_clients = 3, .page_size = kPageSize, .hot_after = 2, .seed = 9};

constexpr Tag key(std::uint32_t i) { return {i % 2, i % 3, i % 5, 1, i}; }
constexpr bool is_erased(std::uint32_t i) { return i % 8 == 0; }

// The pool has two forks of kBlocks pages. Every page was flushed with the byte flushed(), and the
// first kDirtyBlocks of each fork were then filled with changed(), which only the pool holds.
inline constexpr std::uint32_t kBlocks = 6, kDirtyBlocks = 2;
inline constexpr Tag kForks[] = {{1, 2, 3, 0, 0}, {1, 2, 4, 1, 0}};

constexpr Tag page_of(Tag fork, std::uint32_t block) {
  fork.block = block;
  return fork;
}
constexpr std::byte flushed(std::uint64_t number) { return static_cast<std::byte>(number + 1); }
constexpr std::byte changed(std::uint64_t number) { return ~flushed(number); }
constexpr std::uint64_t number_of(const Tag& page) { return page.relation * 16 + page.block; }

// The SLRU's pages lie in two files. All were flushed, and one was then changed under an LSN.
inline constexpr std::uint64_t kLogPages[] = {0, 1, 2, 32, 33};
inline constexpr std::uint64_t kDirtyLogPage = 1, kDirtyLsn = 77;

// One transaction committed with two nested subtransactions.
inline constexpr Xid kTopXid = 1000, kInnermostXid = 1002;

using Numbers = std::vector<int, Allocator<int>>;

struct Root {
  LWLock read_locked, write_locked;
  LWLock::Variable progress;
  std::uint64_t small_block, large_block;  // Offsets in the heap.
  OffsetPtr<Numbers> numbers;
};

// From 0.2.0 on, a second segment holds a table and a pool that have been long in use.
namespace aged {

inline constexpr Table::Config kTable{.capacity = 1000, .max_clients = 3, .seed = 11};
// The pool is large enough to predict its buffers, even after it was shrunk to kBuffersInUse.
inline constexpr BufferPool::Config kPool{
    .buffers = 1056, .max_clients = 3, .page_size = kPageSize, .seed = 13};
inline constexpr std::size_t kBuffersInUse = 1040;

// As a program sizes a segment: by what its structures ask for.
inline Segment::Config segment_config() {
  return {*Table::bytes(kTable) + *BufferPool::bytes(kPool) + 2 * kAlignment, 2};
}

// The table is full, with the entries from kFirstEntry on. All earlier ones have been through it.
inline constexpr std::uint32_t kEntries = kTable.capacity, kFirstEntry = 10 * kEntries;

// Half of the tags form a run, a quarter are scattered, and the rest are relations of one block.
constexpr Tag key(std::uint32_t entry) {
  return entry % 2 == 0   ? Tag{1, 2, 3, 0, entry / 2}
         : entry % 4 == 1 ? Tag{1, 2, 4, 1, entry * 2654435761U}
                          : Tag{1, 2, 100 + entry, 0, 0};
}
// Distinct, and far above the capacity.
constexpr BufferId id(std::uint32_t entry) { return static_cast<BufferId>(entry * 99991); }

// Three times the pool's size has been read. Then the first kDirtyBlocks were filled with
// changed(), by a client with a log hook.
inline constexpr Tag kFork{1, 2, 5, 0, 0};
inline constexpr std::uint32_t kBlocks = 3 * kPool.buffers, kDirtyBlocks = 50;
constexpr std::uint64_t log_position(std::uint32_t block) { return (1ULL << 40) + block; }

// A storage that needs no files: a block that was never written is filled with flushed().
struct Disk : FakeStorage {
  Disk() : FakeStorage(kPageSize, kBlocks) {
    read = [this](const Tag& tag, std::span<std::byte> page) {
      ++reads;
      const auto found = written.find(tag.block);
      std::ranges::fill(page, found != written.end() ? found->second : flushed(tag.block));
      return Status::ok;
    };
    write = [this](const Tag& tag, std::span<const std::byte> page) {
      written[tag.block] = page.back();
      return Status::ok;
    };
    drop = [](const Range&) { return Status::read_only; };
  }

  std::size_t reads = 0;
  std::map<std::uint32_t, std::byte> written;
};

}  // namespace aged
}  // namespace bufmap::test::sample
