// A replace finds the entry, and swaps its state for one that differs only in the buffer id.
//
// That one compare-and-swap changes no count and takes no node, so a client that dies here leaves
// at most a hazard and a hint, which recovery clears. A state word may now recur, but only within
// the life of one entry, where a stale swap has the same effect as a fresh one.
#include <bufmap/detail/table/table_core.hpp>

#include "table/hint_upkeep.hpp"
#include "table/reclaim.hpp"
#include "table/search.hpp"

namespace bufmap::detail {
namespace {

bool swap_buffer(TableClient& client, const SearchResult& entry, BufferId desired,
                 HintWriter hint) {
  const State replaced = entry.state.with_buffer(desired);
  client.record->replaces.begin();
  const bool swapped = entry.node.replace_state(entry.state, replaced);
  if (swapped) {
    hint.remove(client.table.hints, entry.state.buffer());
    hint.add(client.table.hints, entry.node, replaced);
  }
  client.record->replaces.commit();
  return swapped;
}

bool try_replace(TableClient& client, Bucket& bucket, const SearchResult& entry, BufferId desired,
                 HintWriter hint) {
  if (entry.state.is_home()) {
    return swap_buffer(client, entry, desired, hint);
  }
  const NodeGuard guard(client, entry.node);
  return bucket.advance_version_from(entry.control) && swap_buffer(client, entry, desired, hint);
}

}  // namespace

std::int32_t TableClient::replace(const Tag& tag, BufferId expected, BufferId desired) noexcept {
  if (origin.is_inherited()) [[unlikely]] {
    return BUFMAP_E_INHERITED;
  }
  if (expected < 0 || desired < 0) [[unlikely]] {
    return BUFMAP_E_NEGATIVE_ID;
  }
  const Key key = Key::of(tag);
  Bucket& bucket = table.bucket_of(key);
  bucket.prefetch_keys();
  const auto hint = HintWriter::if_in_use(*this, tag);
  tsan::writer_publishes(&bucket);
  for (;; record->count_retry()) {
    const SearchResult entry = find_entry(*this, bucket, key);
    if (!entry.exists()) {
      return BUFMAP_NONE;
    }
    if (entry.state.buffer() != expected || try_replace(*this, bucket, entry, desired, hint)) {
      return buffer_of(bucket, entry.state);
    }
  }
}

}  // namespace bufmap::detail
