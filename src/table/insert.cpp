// An insert searches, claims a node, fills it and publishes it (invariant 2 in table_core.hpp).
#include <optional>

#include "table/admission.hpp"
#include "table/bare_table.hpp"
#include "table/hint_upkeep.hpp"
#include "table/reclaim.hpp"
#include "table/search.hpp"

namespace bufmap::detail {
namespace {

BUFMAP_INLINE bool claim(TableClient& client, Node node) {
  client.record->node.publish(client.table.link(node));
  return node.replace_state(State::free(), State::claimed(client.slot));
}

BUFMAP_INLINE std::optional<Node> claim_in(TableClient& client, Bucket& host) {
  for (unsigned mask = host.free_nodes(); mask != 0; mask &= mask - 1) {
    if (Node node(host, first_node(mask)); claim(client, node)) [[likely]] {
      return node;
    }
  }
  return std::nullopt;
}

// Half of all nodes are free at capacity, so this seldom goes past the next bucket.
std::optional<Node> borrow(TableClient& client, Bucket& bucket) {
  const TableView& table = client.table;
  Bucket* host = &bucket;
  for (std::size_t tried = 1; tried < table.bucket_count; ++tried) {
    host = host + 1 == table.buckets + table.bucket_count ? table.buckets : host + 1;
    host->prefetch_keys();
    if (auto node = claim_in(client, *host)) {
      return node;
    }
  }
  return std::nullopt;
}

// Gives a claimed node its contents, and swaps the control word from `seen` to `published`.
BUFMAP_INLINE bool publish(TableClient& client, Bucket& bucket, Node node, const Key& key,
                           State state, Control seen, Control published, HintWriter hint) {
  BUFMAP_ASSERT(node.peek_state() == State::claimed(client.slot));
  TableClientRecord& record = *client.record;
  record.pending_state.set(state.bits);
  record.inserts.begin();
  // A phase bit cannot change once its node is claimed. If it flipped between the search and the
  // claim, then storing `state` would create an entry at once.
  if (bucket.unchanged(seen)) [[likely]] {
    node.write_key(key);
    node.set_state(state);
    if (bucket.replace_control(seen, published.next_version())) [[likely]] {
      hint.add(client.table.hints, node, state);
      record.inserts.commit();
      return true;
    }
  }
  abandon_insert(client, node);
  return false;
}

bool insert_chained(TableClient& client, Bucket& bucket, Control seen, const Key& key,
                    BufferId buffer, HintWriter hint) {
  std::optional<Node> node = borrow(client, bucket);
  if (!node) {
    // Other clients' credit has used up the spare nodes. With no credit, the retry checks the size.
    set_credit(client, 0);
    client.record->count_retry();
    return false;
  }
  // If this client dies, the guard prevents reuse until recovery knows whether it was published.
  const NodeGuard guard(client, *node);
  const TableView& table = client.table;
  return publish(client, bucket, *node, key, State::chained(buffer, table.chain.head(seen)), seen,
                 table.chain.pushed(seen, table.link(*node), key), hint);
}

BUFMAP_INLINE bool publish_at_home(TableClient& client, Node node, Control seen, const Key& key,
                                   BufferId buffer, HintWriter hint) {
  return publish(client, node.host(), node, key, State::home(buffer, seen, node.index()), seen,
                 seen.flipped(node.index()), hint);
}

[[gnu::noinline]] std::int32_t insert_slow(TableClient& client, std::uint64_t database,
                                           std::uint64_t fork, std::uint32_t block, Bucket& bucket,
                                           BufferId buffer) {
  Key key{database, fork, block};
  auto hint = HintWriter::if_in_use(client, key.tag());
  tsan::writer_publishes(&bucket);
  for (;;) {
    SearchResult found = find_entry(client, bucket, key);
    if (found.exists()) {
      return buffer_of(bucket, found.state);
    }
    Control seen = found.control;
    if (credit(*client.record) <= 0 && !obtain_credit(client)) {
      if (bucket.control() == seen) {  // The tag was still absent when the table was full.
        return BUFMAP_E_TABLE_FULL;
      }
      client.record->count_retry();
    } else if (auto node = claim_in(client, bucket)) {
      if (publish_at_home(client, *node, seen, key, buffer, hint)) {
        return BUFMAP_NONE;
      }
    } else if (insert_chained(client, bucket, seen, key, buffer, hint)) {
      return BUFMAP_NONE;
    }
  }
}

// The key was absent under `seen`, the client has credit, and the bucket had no free node.
[[gnu::noinline, gnu::flatten]] std::int32_t overflow(TableClient& client, Key key, Bucket& bucket,
                                                      BufferId buffer, Control seen) {
  auto hint = HintWriter::if_in_use(client, key.tag());
  return insert_chained(client, bucket, seen, key, buffer, hint)
             ? BUFMAP_NONE
             : insert_slow(client, key.database, key.fork, key.block, bucket, buffer);
}

// The usual insert runs straight through, and makes no call that would cost it registers.
BUFMAP_INLINE std::int32_t insert_key(TableClient& client, const Key& key, Bucket& bucket,
                                      BufferId buffer, HintWriter hint) {
  Probe seen = probe(client.table, bucket, key);
  if (seen.outcome == Probe::kMiss && credit(*client.record) > 0 && !tsan::running()) [[likely]] {
    const unsigned free = bucket.free_nodes();
    if (free == 0) [[unlikely]] {
      return overflow(client, key, bucket, buffer, seen.control);
    }
    Node node(bucket, first_node(free));
    if (claim(client, node) && publish_at_home(client, node, seen.control, key, buffer, hint))
        [[likely]] {
      return BUFMAP_NONE;
    }
  }
  return insert_slow(client, key.database, key.fork, key.block, bucket, buffer);
}

}  // namespace

std::int32_t TableClient::insert(const Tag& tag, BufferId buffer) noexcept {
  if (origin.is_inherited()) [[unlikely]] {
    return BUFMAP_E_INHERITED;
  }
  if (buffer < 0) [[unlikely]] {
    return BUFMAP_E_NEGATIVE_ID;
  }
  Key key = Key::of(tag);
  Bucket& bucket = table.bucket_of(key);
  Bucket::prefetch_for_writer(&bucket);
  if (!table.hints.in_use()) [[unlikely]] {
    return insert_bare(*this, key.database, key.fork, key.block, bucket, buffer);
  }
  inserted_since_miss = true;
  return insert_key(*this, key, bucket, buffer, HintWriter(*this, tag));
}

[[gnu::noinline]] std::int32_t insert_bare(TableClient& client, std::uint64_t database,
                                           std::uint64_t fork, std::uint32_t block, Bucket& bucket,
                                           BufferId buffer) noexcept {
  return insert_key(client, {database, fork, block}, bucket, buffer, {});
}

}  // namespace bufmap::detail
