// An erase finds the entry, and swaps its state for one that names the erasing client (invariant 3
// in table_core.hpp).
#include <bufmap/detail/table/table_core.hpp>

#include "table/admission.hpp"
#include "table/bare_table.hpp"
#include "table/bring_home.hpp"
#include "table/hint_upkeep.hpp"
#include "table/reclaim.hpp"
#include "table/search.hpp"

namespace bufmap::detail {
namespace {

BUFMAP_INLINE bool take(TableClient& client, const SearchResult& entry, State taken,
                        HintPlace place) {
  BUFMAP_ASSERT(entry.state.is_home() || entry.state.kind() == State::kChained);
  TableClientRecord& record = *client.record;
  record.node.publish(client.table.link(entry.node));
  record.erases.begin();
  if (!entry.node.replace_state(entry.state, taken)) [[unlikely]] {
    record.count_retry();  // This comes first, so that a concurrent check() sees a change.
    record.erases.cancel();
    return false;
  }
  // This precedes the commit, since recovery clears the word only while the erase is pending.
  remove_hint(client.table.hints, place, entry.state.buffer());
  record.erases.commit();
  return true;
}

BUFMAP_INLINE bool erase_at_home(TableClient& client, const SearchResult& entry, const Key& key,
                                 HintPlace place) {
  if (!take(client, entry, State::erased(client.slot), place)) {
    return false;
  }
  entry.node.invalidate_block(key.block);
  if (client.table.chain.head(entry.control) != kNoLink && client.table.brings_home) [[unlikely]] {
    bring_home(client, entry.node);
  } else {
    entry.node.set_state(State::free());
  }
  return true;
}

bool mark(TableClient& client, Bucket& bucket, const SearchResult& entry, HintPlace place) {
  const NodeGuard guard(client, entry.node);
  if (!bucket.advance_version_from(entry.control)) {
    client.record->count_retry();
    return false;
  }
  return take(client, entry, State::marked(client.slot, entry.state.next()), place);
}

bool erase_chained(TableClient& client, Bucket& bucket, const SearchResult& entry,
                   HintPlace place) {
  if (!mark(client, bucket, entry, place)) {
    return false;
  }
  unlink_and_retire(client, bucket, entry.node);
  return true;
}

BUFMAP_INLINE bool is_wanted(State state, BufferId only) {
  return only == TableClient::kAnyBuffer || only == state.buffer();
}

BUFMAP_INLINE BufferId finish(TableClient& client, Bucket& bucket, State erased) {
  trim_credit(client);
  return buffer_of(bucket, erased);
}

[[gnu::noinline]] std::int32_t erase_slow(TableClient& client, std::uint64_t database,
                                          std::uint64_t fork, std::uint32_t block, Bucket& bucket,
                                          BufferId only) {
  const Key key{database, fork, block};
  const HintPlace place = fetch_hints(client.table.hints, key.tag());
  for (;;) {
    const SearchResult entry = find_entry(client, bucket, key);
    if (!entry.exists()) {
      return BUFMAP_NONE;
    }
    if (!is_wanted(entry.state, only)) {
      return buffer_of(bucket, entry.state);
    }
    if (entry.state.is_home() ? erase_at_home(client, entry, key, place)
                              : erase_chained(client, bucket, entry, place)) {
      return finish(client, bucket, entry.state);
    }
  }
}

BUFMAP_INLINE std::int32_t erase_key(TableClient& client, const Key& key, Bucket& bucket,
                                     BufferId only, HintPlace place) {
  const Probe seen = probe(client.table, bucket, key);
  if (seen.outcome == Probe::kHit && is_wanted(seen.state, only) &&
      erase_at_home(client, {seen.control, Node(bucket, seen.index), seen.state}, key, place))
      [[likely]] {
    return finish(client, bucket, seen.state);
  }
  return erase_slow(client, key.database, key.fork, key.block, bucket, only);
}

}  // namespace

std::int32_t TableClient::erase(const Tag& tag, BufferId only) noexcept {
  if (origin.is_inherited()) [[unlikely]] {
    return BUFMAP_E_INHERITED;
  }
  const Key key = Key::of(tag);
  Bucket& bucket = table.fetch_bucket_and_neighbour(key);
  return erase_key(*this, key, bucket, only, fetch_hints(table.hints, tag));
}

void erase_bare(TableClient& client, std::uint64_t database, std::uint64_t fork,
                std::uint32_t block, Bucket& bucket) noexcept {
  erase_key(client, {database, fork, block}, bucket, TableClient::kAnyBuffer, {});
}

}  // namespace bufmap::detail
