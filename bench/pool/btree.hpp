// A B+tree of 64-bit keys and values, with optimistic lock coupling, over any cache of pages.
//
// A descent locks nothing. It searches each node where it lies, and checks the node's version
// before it follows a child's number, and again once it has a view of that child. A writer turns
// its views into locks, parent first. Any failed check restarts from the root. A full node is split
// on the way down, so its parent has room. The root stays in block 0, and nothing is deleted.
//
// `Pages` is one client of a cache:
//   View view(Block);           // It has load<T>(offset) and is_current().
//   Locked lock(const View&);   // Exclusive. It is false if the page has changed.
//   Locked extend(Block&);
//   static std::byte* modify(Locked&);
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace bufmap::bench::pool::btree {

using Key = std::uint64_t;
using Value = std::uint64_t;
using Block = std::uint32_t;

inline constexpr Block kRoot = 0;

// In an inner node, the value is a child's block and the key is the lowest that may be in it.
struct Entry {
  Key key;
  Value value;
};

// A page starts with this, and its entries follow in the order of their keys.
struct Node {
  static Node& at(std::byte* page) { return *reinterpret_cast<Node*>(page); }
  static constexpr std::size_t capacity(std::size_t page_size) {
    return (page_size - sizeof(Node)) / sizeof(Entry);
  }

  std::span<Entry> entries() { return {reinterpret_cast<Entry*>(this + 1), count}; }

  void assign(std::uint64_t new_level, std::span<const Entry> from) {
    level = new_level;
    count = from.size();
    std::ranges::copy(from, entries().begin());
  }
  void insert(std::size_t index, Entry entry) {
    ++count;
    const std::span<Entry> after = entries().subspan(index);
    std::shift_right(after.begin(), after.end(), 1);
    after.front() = entry;
  }

  std::uint64_t level;  // A leaf's is zero.
  std::uint64_t count;
};

static_assert(sizeof(Node) == sizeof(Entry));

template <class Pages>
class Tree {
 public:
  Tree(Pages& pages, std::size_t page_size) : pages_(pages), capacity_(Node::capacity(page_size)) {}

  std::optional<Value> find(Key key) {
    for (;;) {
      View node = pages_.view(kRoot);
      Place place = search(node, key);
      while (!place.in_leaf && descend(node, place)) {
        place = search(node, key);
      }
      if (place.in_leaf && node.is_current()) {
        return place.value_of(key);
      }
    }
  }

  // Stores change(the key's value, if it has one), which it calls once, under the leaf's lock.
  template <class Change>
  void put(Key key, Change change) {
    while (!try_put(key, change)) {
    }
  }

 private:
  using View = typename Pages::View;
  using Locked = typename Pages::Locked;

  // What a search read. It means nothing until the view has been checked.
  struct Place {
    std::optional<Value> value_of(Key key) const {
      return rank != 0 && last.key == key ? std::optional(last.value) : std::nullopt;
    }

    std::size_t rank;  // How many entries have a key of at most the one sought.
    Entry last;        // Of those.
    bool in_leaf;
    bool is_full;
  };

  // It stays inside the page whatever that holds.
  Place search(const View& node, Key key) const {
    const auto word = [&node](std::size_t offset) {
      return node.template load<std::uint64_t>(offset);
    };
    const std::size_t count = std::min<std::uint64_t>(word(offsetof(Node, count)), capacity_);
    std::size_t rank = 0;
    for (std::size_t limit = count; rank < limit;) {
      const std::size_t middle = (rank + limit + 1) / 2;
      if (word(middle * sizeof(Entry)) <= key) {
        rank = middle;
      } else {
        limit = middle - 1;
      }
    }
    const std::size_t last = rank * sizeof(Entry);
    return {.rank = rank,
            .last = {word(last), word(last + offsetof(Entry, value))},
            .in_leaf = word(offsetof(Node, level)) == 0,
            .is_full = count == capacity_};
  }

  bool descend(View& node, const Place& place) {
    if (!node.is_current()) {
      return false;
    }
    const View child = pages_.view(static_cast<Block>(place.last.value));
    const bool still_its_child = node.is_current();  // Or it may have been split meanwhile.
    node = child;
    return still_its_child;
  }

  template <class Change>
  bool try_put(Key key, Change& change) {
    View node = pages_.view(kRoot);
    View parent = node;
    for (std::size_t rank_in_parent = 0;;) {
      const Place place = search(node, key);
      const std::optional<Value> old = place.in_leaf ? place.value_of(key) : std::nullopt;
      if (place.is_full && !old) {
        rank_in_parent == 0 ? add_level(node) : split(parent, rank_in_parent, node);
        return false;
      }
      if (place.in_leaf) {
        Locked leaf = pages_.lock(node);
        if (leaf && old) {
          modify(leaf).entries()[place.rank - 1].value = change(old);
        } else if (leaf) {
          modify(leaf).insert(place.rank, {key, change(old)});
        }
        return static_cast<bool>(leaf);
      }
      parent = node;
      rank_in_parent = place.rank;
      if (!descend(node, place)) {
        return false;
      }
    }
  }

  // The root's entries move to an only child, which the next descent splits.
  void add_level(const View& root_view) {
    if (Locked root = pages_.lock(root_view)) {
      Block block = 0;
      Locked child = pages_.extend(block);
      Node& top = modify(root);
      modify(child).assign(top.level, top.entries());
      const Entry only{0, block};
      top.assign(top.level + 1, {&only, 1});
    }
  }

  void split(const View& parent_view, std::size_t rank, const View& child_view) {
    if (Locked parent = pages_.lock(parent_view)) {
      if (Locked child = pages_.lock(child_view)) {
        Block block = 0;
        Locked sibling = pages_.extend(block);
        Node& left = modify(child);
        const std::span<const Entry> moved = left.entries().last(left.count / 2);
        modify(sibling).assign(left.level, moved);
        modify(parent).insert(rank, {moved.front().key, block});
        left.count -= moved.size();
      }
    }
  }

  static Node& modify(Locked& page) { return Node::at(Pages::modify(page)); }

  Pages& pages_;
  std::size_t capacity_;
};

}  // namespace bufmap::bench::pool::btree
