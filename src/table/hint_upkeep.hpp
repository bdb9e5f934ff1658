// How writers keep the hint array in step with the entries (invariant 2 in hint_array.hpp).
//
// Whoever ends a mapping clears its word afterwards. That may be too early, since whoever began the
// mapping also stores the word afterwards. So that client then looks at the entry again, and clears
// the word itself if the entry has changed. Each orders its store before its look at the other's,
// so at least one of them clears it.
//
// Recovery clears the word of a dead client's erase. A death leaves a word behind only if it comes
// between two steps of a call that another client's erase or replace of the same tag has crossed.
#pragma once

#include <bufmap/detail/table/table_core.hpp>

namespace bufmap::detail {

using HintPlace = HintArray::Place;

// The set's cache miss overlaps the bucket's. The functions below ignore the place that a table
// with no array gives.
BUFMAP_INLINE HintPlace fetch_hints(const HintArray& hints, const Tag& tag) noexcept {
  if (!hints.exists()) [[unlikely]] {
    return {};
  }
  const HintPlace place = hints.place(tag);
  prefetch_for_write(place.set);
  return place;
}

BUFMAP_INLINE void clear_ways(WordSet& set, unsigned ways) noexcept {
  for (; ways != 0; ways &= ways - 1) {
    set.words[first_node(ways)].store(0, relaxed);
  }
}

// Call it once `entry`, in `node`, has taken effect. A chained node must still be guarded.
BUFMAP_INLINE void add_hint(const HintArray& hints, HintPlace place, Node node,
                            State entry) noexcept {
  if (place.set == nullptr || !hints.fits(entry.buffer())) [[unlikely]] {
    return;
  }
  if (const unsigned empty = place.set->matches(0); empty != 0) [[likely]] {
    const std::uint32_t word = hints.word(place, entry.buffer());
    place.set->words[first_node(empty)].store(word, relaxed);
    fence(seq_cst);  // Pairs with the fence in remove_hint().
    if (node.peek_state() != entry) [[unlikely]] {
      clear_ways(*place.set, place.set->matches(word));
    }
  }
}

// Straight after the compare-and-swap that ended the mapping to `buffer`, this misses no word.
BUFMAP_INLINE void remove_hint(const HintArray& hints, HintPlace place, BufferId buffer) noexcept {
  if (place.set != nullptr && hints.fits(buffer)) [[likely]] {
    fence_after_modify();  // Pairs with the fence in add_hint().
    clear_ways(*place.set, place.set->matches(hints.word(place, buffer)));
  }
}

// For recovery, which does not know the id. Another tag may lose its word too.
inline void remove_hints_like(const HintArray& hints, const Tag& tag) noexcept {
  if (hints.exists()) {
    fence(seq_cst);  // Pairs with the fence in add_hint().
    const HintPlace place = hints.place(tag);
    clear_ways(*place.set, hints.candidates(place));
  }
}

}  // namespace bufmap::detail
