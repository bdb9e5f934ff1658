// The table as the pool uses it: with no hint array, and with a hash that the caller computes once.
#pragma once

#include <bufmap/table.hpp>

#include <cstdint>
#include <optional>

namespace bufmap::detail {

// A table of layout version 1, which is buckets alone. A pool's layout has room for no more.
class BareTable : public Table {
 public:
  static Result<std::size_t> bytes(const Config& config) noexcept;
  static Result<BareTable> create(Memory memory, const Config& config) noexcept;
  static Result<BareTable> open(Memory memory) noexcept;

 private:
  explicit BareTable(const TableView& view) noexcept : Table(view) {}
};

class HashedHints {
 public:
  explicit HashedHints(const Table::Client& client) noexcept : table_(client.core_.table) {}

  // Hashes the tag under this table's seed. The high bits are the best, and choose the bucket.
  BUFMAP_INLINE std::uint64_t hash(const Tag& tag) const noexcept {
    return detail::hash(Key::of(tag), table_.salt);
  }

  // Starts loading the line that lookup_hint() will read.
  BUFMAP_INLINE void prefetch(std::uint64_t tag_hash) const noexcept {
    prefetch_for_read(&table_.bucket_at(tag_hash));
  }

  BUFMAP_INLINE std::optional<BufferId> lookup_hint(const Tag& tag,
                                                    std::uint64_t tag_hash) const noexcept {
    return Table::Client::found(hint_from_bucket(table_, tag, table_.bucket_at(tag_hash)));
  }

 private:
  const TableView& table_;
};

BUFMAP_INLINE HashedHints hashed(const Table::Client& client) noexcept {
  return HashedHints(client);
}

// The client of any other map has the three functions itself.
template <class Client>
BUFMAP_INLINE const Client& hashed(const Client& client) noexcept {
  return client;
}

}  // namespace bufmap::detail
