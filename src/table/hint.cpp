// The hints that the array does not settle, and batches of hints.
#include <bufmap/detail/table/hint.hpp>

#include <algorithm>
#include <span>
#include <utility>

namespace bufmap::detail {
namespace {

// Loads a node's state between the load that gave `control` and a second one. The state is that of
// a free node if the two differ.
BUFMAP_INLINE State validated_state(Bucket& bucket, Control control, Node node) {
  const State state = Node(dependent_on(control.bits, node.host()), node.index()).peek_state();
  return dependent_on(state.bits, bucket).unchanged(control) ? state : State::free();
}

// Compares whole keys, at home and along the chain. A cycle through reused nodes needs a change of
// the control word, which ends the walk, and the count of steps ends a cycle in damaged memory.
[[gnu::noinline]] std::int32_t hint_by_key(const TableView& table, const Tag& tag, Bucket& bucket) {
  const Key key = Key::of(tag);
  const Control control = bucket.peek_control();
  for (unsigned mask = bucket.candidates(key.block); mask != 0; mask &= mask - 1) {
    const Node node(bucket, first_node(mask));
    const State state = validated_state(bucket, control, node);
    if (state.in_phase(control, node.index()) && node.peek_key() == key) {
      return state.buffer();
    }
  }
  Link link = table.chain.head(control);
  for (std::size_t steps = 0; table.has_node(link) && steps < table.node_count(); ++steps) {
    const Node node = table.node(link);
    const State state = validated_state(bucket, control, node);
    if (state.kind() == State::kChained && node.peek_key() == key) {
      return state.buffer();
    }
    link = state.is_on_chain() ? state.next() : kNoLink;
  }
  return BUFMAP_NONE;
}

// Asks for the lines that lookup_hint_slow() will read first.
BUFMAP_INLINE void prefetch_for_slow_hint(const TableView& table, const Tag& tag, Bucket& bucket) {
  if (bucket.candidates(tag.block) != 0) {
    bucket.prefetch_keys();
  } else if (const Link head = table.chain.head(bucket.peek_control()); table.has_node(head)) {
    Bucket::prefetch(&table.node(head).host());
  }
}

}  // namespace

// Most chains have one or two nodes, in one host. Comparing that host's block numbers at once
// avoids a branch for each link, which would be mispredicted after a second cache miss.
std::int32_t lookup_hint_slow(const TableView& table, const Tag& tag, Bucket& bucket) noexcept {
  const Control control = bucket.peek_control();
  const Link first = table.chain.head(control);
  if (bucket.candidates(tag.block) == 0 && table.has_node(first)) [[likely]] {
    const Node head = table.node(first);
    head.host().prefetch_keys();
    if (const unsigned candidates = head.host().candidates(tag.block); is_one_node(candidates)) {
      const State head_state = head.peek_state();  // Its address depends on `control`.
      const Node node(dependent_on(head_state.bits, head.host()), first_node(candidates));
      const State state = validated_state(bucket, control, node);
      const Link link = table.link(node);
      // The product is zero if the node is the head or the one after it, and needs no branch.
      const std::uint64_t elsewhere = std::uint64_t{link ^ first} * (link ^ head_state.next());
      if (elsewhere == 0 && state.kind() == State::kChained && node.peek_key() == Key::of(tag))
          [[likely]] {
        return state.buffer();
      }
    }
  }
  return hint_by_key(table, tag, bucket);
}

[[gnu::noinline]] std::int32_t hint_from_bucket(const TableView& table, const Tag& tag) noexcept {
  return hint_from_bucket(table, tag, table.bucket_of(Key::of(tag)));
}

// No pass over a group waits for a line that it has only just asked for. Each leaves the next those
// tags that it could not answer.
void lookup_hint_batch(const TableView& table, const Tag* tags, std::size_t count,
                       std::int32_t* buffers) noexcept {
  HintArray::Place places[kBatchGroup];
  Bucket* buckets[kBatchGroup];
  std::uint8_t left[kBatchGroup];

  for (std::size_t size = 0; count != 0; count -= size, tags += size, buffers += size) {
    size = std::min(count, kBatchGroup);
    std::size_t left_count = 0;
    const auto leave_to_bucket = [&](std::size_t i) {
      left[left_count++] = static_cast<std::uint8_t>(i);
      buckets[i] = &table.bucket_of(Key::of(tags[i]));
      prefetch_in_bulk(buckets[i]);
    };
    if (table.hints.in_use()) {
      for (std::size_t i = 0; i < size; ++i) {
        places[i] = table.hints.place(tags[i]);
        prefetch_in_bulk(places[i].set);
      }
      for (std::size_t i = 0; i < size; ++i) {
        buffers[i] = hint_from_array(table.hints, places[i], [&] {
          leave_to_bucket(i);
          return BUFMAP_NONE;
        });
      }
    } else {
      for (std::size_t i = 0; i < size; ++i) {
        leave_to_bucket(i);
      }
    }

    for (const std::size_t i : std::span(left, std::exchange(left_count, 0))) {
      buffers[i] = hint_from_first_line(table, Key::of(tags[i]), *buckets[i], [&] {
        left[left_count++] = static_cast<std::uint8_t>(i);
        prefetch_for_slow_hint(table, tags[i], *buckets[i]);
        return BUFMAP_NONE;
      });
    }

    for (const std::size_t i : std::span(left, left_count)) {
      buffers[i] = lookup_hint_slow(table, tags[i], *buckets[i]);
    }
  }
}

}  // namespace bufmap::detail
