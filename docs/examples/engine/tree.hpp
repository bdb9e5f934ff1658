// One process's view of the B+tree.
//
// A descent takes no lock: it searches each node where it lies, through a view, and starts again if
// a check fails. A put then locks only its leaf. If that will not do, it goes down once more with
// exclusive locks, keeping a parent's until its child's is held, and splits each full node on its
// way, so that a parent always has room.
#pragma once

#include <bufmap/read_stream.hpp>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <utility>

#include "database.hpp"

namespace engine {

class Tree {
 public:
  explicit Tree(Database& database) : log_(database.log()), client_(database.attach()) {}

  std::optional<Value> get(Key key) {
    for (;;) {
      const View leaf = find_leaf(key);
      const std::optional<Node::Entry> entry = search(leaf, key);
      if (leaf.is_current()) {
        return entry && entry->key == key ? std::optional(entry->value) : std::nullopt;
      }
    }
  }

  // Others see the value at once. A crash may lose it until commit() has returned.
  void put(Key key, Value value) {
    Page page = try_lock_leaf(key);
    if (!page) {
      page = split_down_to_leaf(key);
    }
    Node leaf = read(page);
    leaf.put(key, value);
    apply({{page, leaf}});
  }

  void commit() {
    if (last_record_) {
      log_.flush(*last_record_);
    }
  }

  // Calls visit(key, value) in the order of the keys. It goes level by level: each inner node names
  // its children to a read stream, which has read them by the time that their turn comes.
  template <class Visit>
  void scan(Visit visit) {
    const Page root = *client_.get_shared(tag_of(kRoot));  // No split starts while this is held.
    auto stream = *client_.open_stream();
    for (Node node = read(root);; node = read(*stream.next_shared())) {
      for (const auto& [key, value] : node.used()) {
        if (node.is_leaf()) {
          visit(key, value);
        } else {
          require(stream.add(tag_of(static_cast<Block>(value))));
        }
      }
      if (!stream.peek()) {
        return;
      }
    }
  }

 private:
  struct Change {
    Page& page;  // It is locked exclusively.
    const Node& node;
  };

  static Node read(const Page& page) { return Node::at(page.data().data()); }

  // Every change takes these steps in this order: dirty the pages, log, record the position.
  void apply(std::initializer_list<Change> changes) {
    Record record;
    for (const auto& [page, node] : changes) {
      record.blocks[record.count] = page.tag().block;
      record.nodes[record.count++] = node;
      std::memcpy(page.modify().data(), &node, sizeof node);
    }
    last_record_ = log_.append(record);
    for (const Change& change : changes) {
      change.page.set_log_position(*last_record_);
    }
  }

  // The last entry whose key is at most `key`. Until the view is checked, the page may have held
  // anything, so the count is clamped and the result is not yet to be used.
  static std::optional<Node::Entry> search(const View& node, Key key) {
    const auto entry = [&node](std::uint32_t index) {
      const std::size_t offset = offsetof(Node, entries) + index * sizeof(Node::Entry);
      return Node::Entry{node.load<Key>(offset), node.load<Value>(offset + sizeof(Key))};
    };
    std::uint32_t low = 0;
    std::uint32_t high = std::min(node.load<std::uint32_t>(offsetof(Node, count)), Node::kCapacity);
    while (low < high) {
      const std::uint32_t middle = (low + high) / 2;
      if (entry(middle).key <= key) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low != 0 ? std::optional(entry(low - 1)) : std::nullopt;
  }

  View view(Block block) {
    for (Page held;;
         held = *client_.get_shared(tag_of(block))) {  // Reads it, or awaits its writer.
      if (const bufmap::Result<View> taken = client_.view(tag_of(block))) {
        return *taken;
      }
      held.release();
    }
  }

  // Empty if the parent has changed. The first check vouches for the child's block, and the second
  // that the child was not split before its own view was taken.
  std::optional<View> step_down(const View& parent, Key key) {
    const std::optional<Node::Entry> entry = search(parent, key);
    if (!entry || !parent.is_current()) {
      return std::nullopt;
    }
    const View child = view(static_cast<Block>(entry->value));
    return parent.is_current() ? std::optional(child) : std::nullopt;
  }

  // The result is the key's leaf if it then passes a check.
  View find_leaf(Key key) {
    View node = view(kRoot);
    while (node.load<std::uint32_t>(offsetof(Node, level)) != 0) {
      const std::optional<View> child = step_down(node, key);
      node = child ? *child : view(kRoot);
    }
    return node;
  }

  // The result is empty if the leaf is full, has changed, or is locked by another.
  Page try_lock_leaf(Key key) {
    bufmap::Result<Page> leaf = client_.upgrade(find_leaf(key), bufmap::LockMode::exclusive);
    const bool fails = leaf.status() == bufmap::Status::page_changed || read(*leaf).is_full();
    return fails ? Page() : *std::move(leaf);
  }

  Page split_down_to_leaf(Key key) {
    Page page = *client_.get_exclusive(tag_of(kRoot));
    if (read(page).is_full()) {
      add_level(page);
    }
    for (Node node = read(page); !node.is_leaf(); node = read(page)) {
      Page child = *client_.get_exclusive(tag_of(node.child_for(key)));
      if (read(child).is_full()) {
        split(page, child);  // The next turn chooses between the halves.
      } else {
        page = std::move(child);
      }
    }
    return page;
  }

  // The root stays in its block, and its entries move to an only child.
  void add_level(Page& root) {
    Page child = *client_.extend(tag_of(kRoot));
    const Node below = read(root);
    Node above{.level = below.level + 1};
    above.put(0, child.tag().block);
    apply({{root, above}, {child, below}});
  }

  // A crash between the extension and the record leaves an unused block, which does no harm.
  void split(Page& parent, Page& child) {
    Page sibling = *client_.extend(tag_of(kRoot));
    Node above = read(parent), left = read(child);
    const Node right = left.split();
    above.put(right.entries[0].key, sibling.tag().block);
    apply({{parent, above}, {child, left}, {sibling, right}});
  }

  Log& log_;
  Client client_;
  std::optional<Position> last_record_;
};

}  // namespace engine
