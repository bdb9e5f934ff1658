// How writers keep the hint array in step with the entries (the invariants in hint_array.hpp).
//
// Each mapping adds a word to its set, or else one to the set's overflow count. Whoever ends the
// mapping takes one away, and whoever clears any other word adds one to the count in its place.
//
// The end may come before the word, since both follow the steps that they mirror. So the client
// that stored the word looks at the entry again, and clears the word if the entry has changed. Each
// orders its write before its look at the other's, so at least one of them clears it. If both do,
// the count stays one too high, which only sends the set's absent tags to their buckets. If two
// replaces restore the entry's id before the second look, it has two words and the count is one
// short, until the entry ends.
//
// A client notes the tag's hash in its record, and its operation stays pending until the array
// agrees. Recovery then exchanges every word that could be the tag's for a count, and adds one
// more.
//
// Progress: lock-free.
#pragma once

#include <bufmap/detail/table/table_core.hpp>

#include <algorithm>

#include "table/client_record.hpp"

namespace bufmap::detail {

// A writer's dealings with one tag's set. An empty one does nothing.
class HintWriter {
 public:
  HintWriter() = default;
  // The array must be in use. The set's cache miss overlaps the bucket's.
  BUFMAP_INLINE HintWriter(TableClient& client, const Tag& tag) noexcept : is_active_(true) {
    const HintArray::Hash hash = client.table.hints.hash(tag);
    place_ = client.table.hints.place(hash);
    prefetch_for_write(place_.set);
    TableClientRecord& record = *client.record;
    record.hint_position.set(hash.position);
    record.hint_fingerprint.set(hash.fingerprint);
  }
  BUFMAP_INLINE static HintWriter if_in_use(TableClient& client, const Tag& tag) noexcept {
    return client.table.hints.in_use() ? HintWriter(client, tag) : HintWriter();
  }

  // Call it once `entry`, in `node`, has taken effect. A chained node must still be guarded.
  BUFMAP_INLINE void add(const HintArray& hints, Node node, State entry) const noexcept {
    if (!is_active_) {
      return;
    }
    if (!hints.fits(entry.buffer())) [[unlikely]] {
      return hints.stop_using();
    }
    const std::uint32_t word = hints.word(place_, entry.buffer());
    // Of two writers that chose one way, a plain store would leave one neither word nor count.
    for (unsigned empty = place_.set->matches(0); empty != 0; empty &= empty - 1) {
      if (auto& way = place_.set->words[first_node(empty)]; swap(way, 0, word)) [[likely]] {
        // The swap and this load pair with the fence in remove().
        if (node.state() == entry || !swap(way, word, 0)) [[likely]] {
          return;
        }
        break;
      }
    }
    add_to_count(hints.overflows(*place_.set), 1);
  }

  // Call it straight after the compare-and-swap that ended the mapping to `buffer`.
  BUFMAP_INLINE void remove(const HintArray& hints, BufferId buffer) const noexcept {
    if (!is_active_) {
      return;
    }
    fence_after_modify();  // Pairs with the swap and the load in add().
    const unsigned ways = place_.set->matches(hints.word(place_, buffer));
    if (is_one_node(ways)) [[likely]] {
      return place_.set->words[first_node(ways)].store(0, relaxed);
    }
    exchange_for_count(hints, *place_.set, ways, -1);
  }

  // Call it before the dead client's operation is resolved.
  static void recover(TableClient& dead) noexcept {
    const HintArray& hints = dead.table.hints;
    TableClientRecord& record = *dead.record;
    if (hints.in_use() &&
        (record.inserts.pending() || record.erases.pending() || record.replaces.pending())) {
      const HintArray::Place place =
          hints.place(HintArray::Hash{record.hint_position.get(), record.hint_fingerprint.get()});
      exchange_for_count(hints, *place.set, hints.candidates(place) & ~place.set->matches(0), 1);
    }
  }

 private:
  BUFMAP_INLINE static bool swap(Atomic<std::uint32_t>& way, std::uint32_t from,
                                 std::uint32_t to) noexcept {
    return way.compare_exchange(from, to, seq_cst, relaxed);
  }

  // A count that wrapped to zero would hide its set's entries, so one that reaches the top stays.
  // It is below zero while ends are ahead of their mappings' counts.
  BUFMAP_INLINE static void add_to_count(HintArray::Overflows& count, int more) noexcept {
    for (std::uint8_t seen = count.load(relaxed); seen != INT8_MAX;) {
      const int sum = std::min(static_cast<std::int8_t>(seen) + more, INT8_MAX);
      if (count.compare_exchange(seen, static_cast<std::uint8_t>(sum), seq_cst, relaxed))
          [[likely]] {
        break;
      }
    }
  }

  // The count goes first, so that a death in between leaves it too high.
  BUFMAP_INLINE static void exchange_for_count(const HintArray& hints, WordSet& set, unsigned ways,
                                               int more) noexcept {
    for (unsigned rest = ways; rest != 0; rest &= rest - 1) {
      ++more;
    }
    add_to_count(hints.overflows(set), more);
    for (; ways != 0; ways &= ways - 1) {
      set.words[first_node(ways)].store(0, relaxed);
    }
  }

  HintArray::Place place_{};
  bool is_active_ = false;
};

}  // namespace bufmap::detail
