// Reading a bucket without storing anything (invariant 4 in table_core.hpp).
#pragma once

#include <bufmap/detail/os/fatal.hpp>
#include <bufmap/detail/table/table_core.hpp>

#include <cstddef>

#include "table/client_record.hpp"

namespace bufmap::detail {

enum class Walk {
  kEnded,    // The walk saw every node, and the control word did not change.
  kStopped,  // The visitor returned true.
  kChanged,  // The control word changed, so the walk must start again.
  kDamaged,  // No sequence of operations could have built the chain.
};

// Calls visit(node, contents) for the chain's nodes, marked ones too. Each is validated before it
// is used, so the walk never follows a reused node's link. `sought` is for Node::read().
template <class Visit>
BUFMAP_INLINE Walk walk_chain(const TableView& table, const Bucket& bucket, Control control,
                              Visit visit, const Key* sought = nullptr) noexcept {
  std::size_t steps = 0;
  for (Link link = table.chain.head(control); link != kNoLink;) {
    if (link > table.node_count() || ++steps > table.node_count()) [[unlikely]] {
      return Walk::kDamaged;
    }
    Node node = table.node(link);
    Node::Contents contents = node.read(sought);
    if (!bucket.unchanged(control)) [[unlikely]] {
      return Walk::kChanged;
    }
    if (!contents.state.is_on_chain()) [[unlikely]] {
      return Walk::kDamaged;
    }
    if (visit(node, contents)) {
      return Walk::kStopped;
    }
    link = contents.state.next();
  }
  return Walk::kEnded;
}

// A set of places has a bit for each of a bucket's own nodes, and one for its chain.
inline constexpr unsigned kChainPlace = 1U << kBucketNodes;
inline constexpr unsigned kAllPlaces = 2 * kChainPlace - 1;

// Calls visit(node, contents) for the entries in `places`, those at home first.
template <class Visit>
BUFMAP_INLINE Walk walk_entries(const TableView& table, Bucket& bucket, Control control,
                                unsigned places, Visit visit,
                                const Key* sought = nullptr) noexcept {
  for (unsigned mask = places & ~kChainPlace; mask != 0; mask &= mask - 1) {
    Node node(bucket, first_node(mask));
    Node::Contents contents = node.read(sought);
    if (!bucket.unchanged(control)) [[unlikely]] {
      return Walk::kChanged;
    }
    if (contents.state.in_phase(control, node.index()) && visit(node, contents)) {
      return Walk::kStopped;
    }
  }
  if ((places & kChainPlace) == 0) {
    return Walk::kEnded;
  }
  const auto visit_unmarked = [&](Node node, const Node::Contents& contents) {
    return contents.state.kind() == State::kChained && visit(node, contents);
  };
  return walk_chain(table, bucket, control, visit_unmarked, sought);
}

// Says whether an operation must repeat the walk. A damaged chain is fatal.
inline bool must_repeat(Walk walk, TableClient& client) noexcept {
  if (walk == Walk::kDamaged) [[unlikely]] {
    fatal("the table's memory has been overwritten: a chain is damaged");
  }
  if (walk != Walk::kChanged) [[likely]] {
    return false;
  }
  if (!client.origin.is_inherited()) {  // A forked child must not write its parent's record.
    client.record->count_retry();
  }
  return true;
}

// When a key has no entry, no insert of it can succeed without changing `control`.
struct SearchResult {
  bool exists() const noexcept { return state != State::free(); }

  Control control;
  Node node;
  State state;
};

BUFMAP_INLINE SearchResult find_entry(TableClient& client, Bucket& bucket,
                                      const Key& key) noexcept {
  for (;;) {
    SearchResult found{bucket.acquire_control(), Node(bucket, 0), State::free()};
    const unsigned places = bucket.candidates(key.block) |
                            (client.table.chain.may_hold(found.control, key) ? kChainPlace : 0);
    fence(acquire);  // Pairs as the fence in probe() does.
    const auto compare = [&](Node node, const Node::Contents& contents) {
      if (contents.key == key) {
        found.node = node;
        found.state = contents.state;
      }
      return found.exists();
    };
    Walk walk = walk_entries(client.table, bucket, found.control, places, compare, &key);
    if (walk != Walk::kDamaged && !found.state.is_home() && !bucket.confirm(found.control))
        [[unlikely]] {
      walk = Walk::kChanged;
    }
    if (!must_repeat(walk, client)) {
      return found;
    }
  }
}

}  // namespace bufmap::detail
