// The lookups that probe() does not settle, and batches.
#include <bufmap/detail/table/table_core.hpp>

#include <algorithm>

#include "table/search.hpp"

namespace bufmap::detail {

[[gnu::noinline]] BufferId buffer_under_tsan(Bucket& bucket, BufferId buffer) noexcept {
  tsan::after_writers(&bucket);  // Pairs with the edge in insert().
  return buffer;
}

// A buffer manager erases a victim's tag and inserts the one that it has missed. The insert would
// wait alone for the bucket where it borrows a node, and for its hint set. This asks for the first.
// The erase asks for the second, after its own lines, which are needed sooner.
[[gnu::noinline]] std::int32_t TableClient::miss_before_insert(std::uint64_t database,
                                                               std::uint64_t fork,
                                                               std::uint32_t block,
                                                               Bucket& bucket) noexcept {
  inserted_since_miss = false;
  next_hint_set = table.hints.place(Key{database, fork, block}.tag()).set;
  Bucket::prefetch_for_writer(&bucket);
  if (bucket.free_nodes() == 0) {  // A line that is not needed would be taken from its writer.
    Bucket::prefetch_for_writer(&bucket + 1);
  }
  return BUFMAP_NONE;
}

// The key was not at home under `control`, so the search goes on from there, along the chain.
std::int32_t TableClient::lookup_chained(std::uint64_t database, std::uint64_t fork,
                                         std::uint32_t block, Bucket& bucket,
                                         Control control) noexcept {
  const Key key{database, fork, block};
  State found = State::free();
  const auto compare = [&](Node, const Node::Contents& contents) {
    found = contents.state;
    return contents.key == key && found.kind() == State::kChained;
  };
  const Walk walk = walk_chain(table, bucket, control, compare, &key);
  if ((walk != Walk::kStopped && walk != Walk::kEnded) || !bucket.confirm(control)) [[unlikely]] {
    return lookup_slow(database, fork, block);
  }
  return walk == Walk::kStopped ? buffer_of(bucket, found) : BUFMAP_NONE;
}

[[gnu::noinline]] std::int32_t TableClient::lookup_slow(std::uint64_t database, std::uint64_t fork,
                                                        std::uint32_t block) noexcept {
  const Key key{database, fork, block};
  Bucket& bucket = table.bucket_of(key);
  const SearchResult found = find_entry(*this, bucket, key);
  return found.exists() ? buffer_of(bucket, found.state) : BUFMAP_NONE;
}

// Each group takes three passes, so that no pass waits for a line that it has only just asked for.
// They fetch the buckets, probe them and fetch the chains that matter, and walk those chains.
void TableClient::lookup_batch(const Tag* tags, std::size_t count, std::int32_t* buffers) noexcept {
  Bucket* buckets[kBatchGroup];
  std::uint8_t deferred[kBatchGroup];

  for (std::size_t size = 0; count != 0; count -= size, tags += size, buffers += size) {
    size = std::min(count, kBatchGroup);
    for (std::size_t i = 0; i < size; ++i) {
      buckets[i] = &table.bucket_of(Key::of(tags[i]));
      buckets[i]->prefetch_for_batch();
    }

    std::size_t deferred_count = 0;
    for (std::size_t i = 0; i < size; ++i) {
      const Probe seen = probe(table, *buckets[i], Key::of(tags[i]));
      buffers[i] = seen.outcome == Probe::kHit ? buffer_of(*buckets[i], seen.state) : BUFMAP_NONE;
      if (seen.outcome == Probe::kNotAtHome || seen.outcome == Probe::kInconclusive) {
        deferred[deferred_count++] = static_cast<std::uint8_t>(i);
        if (const Link head = table.chain.head(seen.control); table.has_node(head)) {
          table.node(head).host().prefetch_for_batch();
        }
      }
    }

    for (const std::size_t i : std::span(deferred, deferred_count)) {
      const Key key = Key::of(tags[i]);
      buffers[i] = lookup_slow(key.database, key.fork, key.block);
    }
  }
}

}  // namespace bufmap::detail
