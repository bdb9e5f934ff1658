// The hint lookup. It makes relaxed loads only, so it writes nothing and runs no barrier.
//
// It answers from the hint array if exactly one word of the tag's set has its fingerprint, or if
// none has and the set has not overflowed. Otherwise it asks the bucket.
//
// A bucket's first 64 bytes hold its control word, block numbers and states. If a tag is present,
// the chain's filter excludes it, and only one node has its block number, then that node is the
// entry, and its key need not be read.
//
// Guarantees
//   1. While nobody writes, a present tag is found, unless it has no word and either exactly one
//      way of its set has its fingerprint, or racing replaces have left the set's count short
//      (see hint_upkeep.hpp). The fingerprint of an empty way is zero.
//   2. An answer is an id that the table has held, though perhaps for another tag. It comes from a
//      word (invariant 1 in hint_array.hpp), or from a state that was loaded between two equal
//      loads of the control word, and that was an entry's under that word (invariant 4 in
//      table_core.hpp). Address dependencies order the three loads.
//
// Progress: wait-free. It gives up where the exact lookup would start again.
#pragma once

#include <bufmap/detail/table/table_core.hpp>

#include <cstddef>
#include <cstdint>

namespace bufmap::detail {

// Answers from the tag's set in the hint array, or else returns otherwise().
template <class Otherwise>
BUFMAP_INLINE std::int32_t hint_from_array(const HintArray& hints, HintArray::Place place,
                                           Otherwise otherwise) noexcept {
  const unsigned ways = hints.candidates(place);
  if (is_one_node(ways)) [[likely]] {
    return hints.buffer(place, first_node(ways));
  }
  if (ways == 0 && hints.overflows(*place.set).load(relaxed) == 0) [[likely]] {
    return BUFMAP_NONE;
  }
  return otherwise();
}

// Answers from the bucket's first 64 bytes, or else returns otherwise(). Every instruction here
// counts, because their number limits how many lookups' cache misses a processor overlaps.
template <class Otherwise>
BUFMAP_INLINE std::int32_t hint_from_first_line(const TableView& table, const Key& key,
                                                Bucket& bucket, Otherwise otherwise) noexcept {
  const Control control = bucket.peek_control();
  const unsigned candidates = bucket.candidates(key.block);
  if (!table.chain.may_hold(control, key)) [[likely]] {
    if (is_one_node(candidates)) [[likely]] {
      const Node node(dependent_on(control.bits, bucket), first_node(candidates));
      const State state = node.peek_state();
      if (state.in_phase(control, node.index()) &&
          dependent_on(state.bits, node.host()).unchanged(control)) [[likely]] {
        return state.buffer();
      }
    } else if (candidates == 0) {
      return BUFMAP_NONE;
    }
  }
  return otherwise();
}

BUFMAP_API std::int32_t lookup_hint_slow(const TableView& table, const Tag& tag,
                                         Bucket& bucket) noexcept;

BUFMAP_INLINE std::int32_t hint_from_bucket(const TableView& table, const Tag& tag,
                                            Bucket& bucket) noexcept {
  return hint_from_first_line(table, Key::of(tag), bucket,
                              [&] { return lookup_hint_slow(table, tag, bucket); });
}

BUFMAP_API std::int32_t hint_from_bucket(const TableView& table, const Tag& tag) noexcept;

BUFMAP_INLINE std::int32_t lookup_hint(const TableView& table, const Tag& tag) noexcept {
  const auto ask_bucket = [&] { return hint_from_bucket(table, tag); };
  if (table.hints.in_use()) [[likely]] {
    return hint_from_array(table.hints, table.hints.place(tag), ask_bucket);
  }
  return ask_bucket();
}

BUFMAP_API void lookup_hint_batch(const TableView& table, const Tag* tags, std::size_t count,
                                  std::int32_t* buffers) noexcept;

}  // namespace bufmap::detail
