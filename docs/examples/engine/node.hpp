// A page of the B+tree. One that is all zeros is an empty leaf.
#pragma once

#include <bufmap/tag.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace engine {

using Key = std::uint64_t;
using Value = std::uint64_t;
using Block = std::uint32_t;

// Pages are small, so that a short run builds a deep tree.
inline constexpr std::uint32_t kPageSize = 512;
inline constexpr Block kRoot = 0;

inline bufmap::Tag tag_of(Block block) { return {1, 1, 1, 0, block}; }

// Covers all of `object` but its first word, which holds the result. The seed is the object's
// address on disk, so one that was written to the wrong place fails too.
template <class T>
std::uint64_t checksum_of(const T& object, std::uint64_t seed) {
  std::uint64_t words[sizeof(T) / 8];
  std::memcpy(words, &object, sizeof words);
  words[0] = ~seed;
  std::uint64_t sum = 0;
  for (const std::uint64_t word : words) {
    sum = (sum ^ word) * 0x9e3779b97f4a7c15;
    sum ^= sum >> 29;
  }
  return sum;
}

struct Node {
  // In an inner node, the value is a child's block and the key is the lowest that may be in it.
  struct Entry {
    Key key;
    Value value;
  };
  static constexpr std::uint32_t kCapacity = kPageSize / sizeof(Entry) - 1;

  static Node at(const void* page) {
    Node node;
    std::memcpy(&node, page, sizeof node);
    return node;
  }

  bool is_leaf() const { return level == 0; }
  bool is_full() const { return count == kCapacity; }
  std::span<const Entry> used() const { return {entries, count}; }

  // How many entries have a key of at most `key`.
  std::uint32_t rank(Key key) const {
    return static_cast<std::uint32_t>(
        std::ranges::upper_bound(entries, entries + count, key, {}, &Entry::key) - entries);
  }
  Block child_for(Key key) const { return static_cast<Block>(entries[rank(key) - 1].value); }

  // The node must not be full.
  void put(Key key, Value value) {
    const std::uint32_t after = rank(key);
    if (after != 0 && entries[after - 1].key == key) {
      entries[after - 1].value = value;
      return;
    }
    std::copy_backward(entries + after, entries + count, entries + count + 1);
    entries[after] = {key, value};
    ++count;
  }

  // Moves the upper half of the entries to a new node.
  Node split() {
    Node right{.level = level, .count = count / 2};
    count -= right.count;
    std::copy_n(entries + count, right.count, right.entries);
    return right;
  }

  std::uint64_t checksum = 0;  // It is valid only on disk.
  std::uint32_t level = 0;
  std::uint32_t count = 0;
  Entry entries[kCapacity] = {};
};

static_assert(sizeof(Node) == kPageSize);

}  // namespace engine
