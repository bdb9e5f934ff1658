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

// Whether another client may erase or replace the same entry meanwhile.
enum class Rivals { possible, none };

BUFMAP_INLINE bool take(TableClient& client, const SearchResult& entry, State taken,
                        HintWriter hint, Rivals rivals = Rivals::possible) {
  BUFMAP_ASSERT(entry.state.is_home() || entry.state.kind() == State::kChained);
  TableClientRecord& record = *client.record;
  record.node.publish(client.table.link(entry.node));
  record.erases.begin();
  if (rivals == Rivals::none) {
    BUFMAP_ASSERT(entry.node.peek_state() == entry.state);
    entry.node.set_state(taken);
  } else if (!entry.node.replace_state(entry.state, taken)) [[unlikely]] {
    record.count_retry();  // This comes first, so that a concurrent check() sees a change.
    record.erases.cancel();
    return false;
  }
  hint.remove(client.table.hints, entry.state.buffer());
  record.erases.commit();
  return true;
}

// Nothing else changes a home node's state, so with no rivals a store takes it.
BUFMAP_INLINE bool erase_at_home(TableClient& client, const SearchResult& entry, const Key& key,
                                 HintWriter hint, Rivals rivals = Rivals::possible) {
  if (!take(client, entry, State::erased(client.slot), hint, rivals)) {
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

bool mark(TableClient& client, Bucket& bucket, const SearchResult& entry, HintWriter hint) {
  const NodeGuard guard(client, entry.node);
  if (!bucket.advance_version_from(entry.control)) {
    client.record->count_retry();
    return false;
  }
  return take(client, entry, State::marked(client.slot, entry.state.next()), hint);
}

bool erase_chained(TableClient& client, Bucket& bucket, const SearchResult& entry,
                   HintWriter hint) {
  if (!mark(client, bucket, entry, hint)) {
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
  Key key{database, fork, block};
  auto hint = HintWriter::if_in_use(client, key.tag());
  for (;;) {
    SearchResult entry = find_entry(client, bucket, key);
    if (!entry.exists()) {
      return BUFMAP_NONE;
    }
    if (!is_wanted(entry.state, only)) {
      return buffer_of(bucket, entry.state);
    }
    if (entry.state.is_home() ? erase_at_home(client, entry, key, hint)
                              : erase_chained(client, bucket, entry, hint)) {
      return finish(client, bucket, entry.state);
    }
  }
}

BUFMAP_INLINE std::int32_t erase_key(TableClient& client, const Key& key, Bucket& bucket,
                                     BufferId only, HintWriter hint,
                                     Rivals rivals = Rivals::possible) {
  Probe seen = probe(client.table, bucket, key);
  SearchResult entry{seen.control, Node(bucket, seen.index), seen.state};
  if (seen.outcome == Probe::kHit && is_wanted(seen.state, only) &&
      erase_at_home(client, entry, key, hint, rivals)) [[likely]] {
    return finish(client, bucket, seen.state);
  }
  return erase_slow(client, key.database, key.fork, key.block, bucket, only);
}

}  // namespace

std::int32_t TableClient::erase(const Tag& tag, BufferId only) noexcept {
  if (origin.is_inherited()) [[unlikely]] {
    return BUFMAP_E_INHERITED;
  }
  Key key = Key::of(tag);
  Bucket& bucket = table.bucket_of(key);
  Bucket::prefetch_for_writer(&bucket);
  if (!table.hints.in_use()) [[unlikely]] {
    return erase_key(*this, key, bucket, only, {});
  }
  HintWriter hint(*this, tag);
  prefetch_for_write(next_hint_set);
  // A chain's head is about to be brought home, and usually lies in the next bucket. A branch here
  // would often be mispredicted.
  Bucket::prefetch_for_writer(&bucket + int{table.chain.head(bucket.peek_control()) != kNoLink});
  return erase_key(*this, key, bucket, only, hint);
}

void erase_bare(TableClient& client, std::uint64_t database, std::uint64_t fork,
                std::uint32_t block, Bucket& bucket) noexcept {
  erase_key(client, {database, fork, block}, bucket, TableClient::kAnyBuffer, {}, Rivals::none);
}

}  // namespace bufmap::detail
