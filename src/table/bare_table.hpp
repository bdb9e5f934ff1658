// The table as the pool uses it: with no hint array, since the pool keeps hints of its own, and
// with a hash that the caller computes once.
#pragma once

#include <bufmap/table.hpp>

#include <cstdint>
#include <new>

namespace bufmap::detail {

// A table of layout version 1, which is buckets alone.
class BareTable : public Table {
 public:
  static Result<std::size_t> bytes(const Config& config) noexcept;
  static Result<BareTable> create(Memory memory, const Config& config) noexcept;
  static Result<BareTable> open(Memory memory) noexcept;

  // `hash` is a key's under the table's seed.
  BUFMAP_INLINE void prefetch(std::uint64_t hash) const noexcept {
    Bucket::prefetch_for_writer(&view_.bucket_at(hash));
  }
  // The second half of a client's line of hazards: eight words that the table leaves alone.
  Atomic<std::uint64_t>* spare_words(std::uint32_t slot) const noexcept {
    return std::launder(&view_.clients.hazard(slot, 0)) + HazardSlots::kHazards;
  }

 private:
  explicit BareTable(const TableView& view) noexcept : Table(view) {}
};

// These take the key in registers. They are in insert.cpp and erase.cpp.
BUFMAP_API std::int32_t insert_bare(TableClient& client, std::uint64_t database, std::uint64_t fork,
                                    std::uint32_t block, Bucket& bucket, BufferId buffer) noexcept;
BUFMAP_API void erase_bare(TableClient& client, std::uint64_t database, std::uint64_t fork,
                           std::uint32_t block, Bucket& bucket) noexcept;

// A client of a pool's table. Its results are the C API's codes, and `hash` is the key's under the
// table's seed. The pool owns the slot, checks for a fork, and tells ThreadSanitizer what it needs.
class BareClient {
 public:
  // These three are in clients.cpp. The slot's holder calls leave() last, and its recoverer calls
  // repair() first.
  BUFMAP_API BareClient(const BareTable& table, std::uint32_t slot) noexcept;
  BUFMAP_API void repair() noexcept;
  BUFMAP_API void leave() noexcept;

  BUFMAP_INLINE BufferId lookup(const Key& key, std::uint64_t hash) noexcept {
    Bucket& bucket = core_.table.bucket_at(hash);
    bucket.prefetch_keys();
    Bucket::prefetch(&bucket + 1);  // Most lookups here miss, and an insert follows.
    const Probe seen = probe(core_.table, bucket, key);
    if (seen.outcome == Probe::kMiss || seen.outcome == Probe::kHit) [[likely]] {
      return seen.outcome == Probe::kHit ? seen.state.buffer() : BUFMAP_NONE;
    }
    return core_.lookup_slow(key.database, key.fork, key.block);
  }
  BUFMAP_INLINE std::int32_t insert(const Key& key, std::uint64_t hash, BufferId buffer) noexcept {
    return insert_bare(core_, key.database, key.fork, key.block, core_.table.bucket_at(hash),
                       buffer);
  }
  // No other client may erase or replace the key meanwhile.
  BUFMAP_INLINE void erase(const Key& key, std::uint64_t hash) noexcept {
    erase_bare(core_, key.database, key.fork, key.block, core_.table.bucket_at(hash));
  }
  void replace(const Key& key, BufferId expected, BufferId desired) noexcept {
    core_.replace(key.tag(), expected, desired);
  }

 private:
  TableClient core_;
};

}  // namespace bufmap::detail
