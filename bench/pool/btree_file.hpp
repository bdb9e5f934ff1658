// Where a B+tree's pages live: memory that stands for the kernel's page cache, so I/O is one copy.
#pragma once

#include "harness/memory.hpp"
#include "pool/btree.hpp"

#include <atomic>

namespace bufmap::bench::pool::btree {

// A value names its key in its high half, and counts its changes in the low one.
constexpr Value first_value(Key key) { return key << 32; }
constexpr bool belongs_to(Value value, Key key) { return (value ^ first_value(key)) >> 32 == 0; }

class File {
 public:
  // Room for every odd key too: twice the entries, in nodes that are only half full.
  static constexpr Block room_for(Block leaves) { return 5 * leaves + 8; }

  // Builds a tree of the first even keys. Its leaves are from half full to full, as after random
  // inserts, so that further ones split them at a steady rate.
  File(Block leaves, std::size_t page_size, Mapping::Kind kind);

  std::size_t page_size() const { return page_size_; }
  Key even_keys() const { return even_keys_; }
  Block room() const { return static_cast<Block>(pages_.size() / page_size_); }
  std::atomic<Block>& blocks() const { return *static_cast<std::atomic<Block>*>(blocks_.data()); }
  std::byte* page(Block block) const { return &pages_.span()[block * page_size_]; }

 private:
  // Returns the entry for the node's parent.
  Entry append(std::uint64_t level, std::span<const Entry> entries) const;

  std::size_t page_size_;
  Key even_keys_ = 0;
  Mapping pages_;
  Mapping blocks_;  // Client processes share the count.
};

}  // namespace bufmap::bench::pool::btree
