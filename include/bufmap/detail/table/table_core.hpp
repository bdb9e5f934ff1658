// The table's algorithm. Its read path is here; the rest is in src/table.
//
// A bucket is a control word and four nodes, for two entries of capacity. An entry lies in one of
// its own bucket's nodes (at home) or, if they were all taken, in a node borrowed from a bucket
// nearby and pushed on a Harris-Michael list (the chain). A node's states are:
//
//   free -> claimed -> home    -> erased -> free
//                   -> chained -> marked -> (unlinked) -> retired -> free
//
// Claimed, erased and marked name the client that holds the node. An insert that loses a race takes
// its node back to claimed and frees it. An erase may fill the home node that it emptied with the
// chain's head, whose node then goes from chained to erased (src/table/bring_home.hpp).
//
// Invariants
//   1. The entries are the home nodes whose phase matches their bit in the control word, and the
//      chained nodes that its head reaches. No two have one tag.
//   2. An insert takes effect at a compare-and-swap of the control word, which flips a phase bit or
//      moves the head, and advances the version. It succeeds only on the word under which the tag
//      was found absent, which keeps 1.
//   3. An erase or a replace takes effect at a compare-and-swap of the node's state.
//   4. The version advances between a chained node's unlink and its reuse, and a reused home node
//      is out of phase until the version advances. So a node that was read between two equal loads
//      of the control word, and looks like an entry, was one. Readers need nothing more, and store
//      nothing.
//   5. A writer swaps a chained node's state only under a hazard pointer, and only once it has then
//      advanced the version under which it found the node. No node is freed or moved while such a
//      hazard names it. A home node is never unlinked and has no link to keep, so it is reused in
//      place: its state carries the version of its insert, and a stale swap fails.
//   6. A node that is neither free nor an entry is named by some client's record, which names two
//      at most. That bounds the garbage, and tells recovery where to look.
//
// Progress: every operation is lock-free. It starts again only after another client changed the
// bucket or took the node, and it unlinks a stalled client's marked node instead of waiting.
//
// Limit: the version has 29 bits. A client is misled only if, while it is stalled inside one
// operation, that one bucket's version advances by an exact multiple of 2^29.
#pragma once

#include <bufmap/detail/sync/annotations.hpp>
#include <bufmap/detail/sync/hazard_slots.hpp>
#include <bufmap/detail/table/bucket.hpp>
#include <bufmap/detail/table/hint_array.hpp>
#include <bufmap/memory.hpp>

#include <cstddef>
#include <cstdint>

namespace bufmap::detail {

class TableClientRecord;
struct TableHeader;

// A table's parts, at this process's addresses. The sizes are private copies, checked at opening.
struct TableView {
  Bucket& bucket_at(std::uint64_t key_hash) const noexcept {
    return buckets[static_cast<std::size_t>(Wide{key_hash} * bucket_count >> 64)];
  }
  Bucket& bucket_of(const Key& key) const noexcept { return bucket_at(hash(key, salt)); }

  std::size_t node_count() const noexcept { return bucket_count * kBucketNodes; }
  bool has_node(Link link) const noexcept { return std::size_t{link} - 1 < node_count(); }
  Node node(Link link) const noexcept {
    return {buckets[(link - 1) / kBucketNodes], (link - 1) % kBucketNodes};
  }
  Link link(Node node) const noexcept {
    return static_cast<Link>(&node.host() - buckets) * kBucketNodes + node.index() + 1;
  }

  Bucket* buckets;
  std::size_t bucket_count;
  std::uint64_t salt;
  ChainField chain;
  HintArray hints;
  bool brings_home;  // Not in layout version 1, whose first writers left the version alone.
  std::size_t capacity;
  TableHeader* header;
  TableClientRecord* records;
  HazardSlots clients;
};

// The result of one pass over a bucket's own nodes.
struct Probe {
  enum Outcome { kHit, kMiss, kNotAtHome, kInconclusive };

  Outcome outcome;
  Control control;
  std::size_t index = 0;  // These two are set on a hit.
  State state = {};
};

// Settles most searches with no loop and no branch that depends on which node holds the key.
BUFMAP_INLINE Probe probe(const TableView& table, Bucket& bucket, const Key& key) noexcept {
  const Control control = bucket.acquire_control();
  const unsigned candidates = bucket.candidates(key.block);
  if (candidates == 0) {
    // If the key was at home under `control`, it has since been erased, and the miss dates from
    // then.
    fence(acquire);  // Pairs with the releases in Node::write_key() and Node::invalidate_block().
    if (table.chain.may_hold(control, key)) {
      return {Probe::kNotAtHome, control};
    }
    return {bucket.confirm(control) ? Probe::kMiss : Probe::kInconclusive, control};
  }
  const std::size_t index = first_node(candidates);
  const Node node(bucket, index);
  if (node.matches(key)) [[likely]] {
    const State state = node.state();
    if (state.in_phase(control, node.index()) && bucket.unchanged(control)) [[likely]] {
      return {Probe::kHit, control, index, state};
    }
  }
  return {Probe::kInconclusive, control};
}

// Every id that an operation finds passes through buffer_of(), so that a sanitized program sees it
// ordered after the insert. The call is a tail call, which costs other programs no stack frame.
BUFMAP_API BufferId buffer_under_tsan(Bucket& bucket, BufferId buffer) noexcept;
BUFMAP_INLINE BufferId buffer_of(Bucket& bucket, State entry) noexcept {
  if (tsan::running()) [[unlikely]] {
    return buffer_under_tsan(bucket, entry.buffer());
  }
  return entry.buffer();
}

// How many lookups of a batch have their cache misses in flight together.
inline constexpr std::size_t kBatchGroup = 64;

// A client's operations. They return the C API's codes.
struct TableClient {
  static constexpr BufferId kAnyBuffer = -1;

  BUFMAP_INLINE std::int32_t lookup(const Tag& tag) noexcept {
    const Key key = Key::of(tag);
    Bucket& bucket = table.bucket_of(key);
    Bucket::prefetch(&bucket);
    const Probe seen = probe(table, bucket, key);
    if (seen.outcome == Probe::kHit) [[likely]] {
      return buffer_of(bucket, seen.state);
    }
    if (seen.outcome == Probe::kNotAtHome) {
      return lookup_chained(key.database, key.fork, key.block, bucket, seen.control);
    }
    if (seen.outcome == Probe::kInconclusive) {
      return lookup_slow(key.database, key.fork, key.block);
    }
    return inserted_since_miss ? miss_before_insert(key.database, key.fork, key.block, bucket)
                               : BUFMAP_NONE;
  }

  // These three take the key in registers, so that lookup() needs no stack frame.
  BUFMAP_API std::int32_t miss_before_insert(std::uint64_t database, std::uint64_t fork,
                                             std::uint32_t block, Bucket& bucket) noexcept;
  BUFMAP_API std::int32_t lookup_chained(std::uint64_t database, std::uint64_t fork,
                                         std::uint32_t block, Bucket& bucket,
                                         Control control) noexcept;
  BUFMAP_API std::int32_t lookup_slow(std::uint64_t database, std::uint64_t fork,
                                      std::uint32_t block) noexcept;
  BUFMAP_API void lookup_batch(const Tag* tags, std::size_t count, std::int32_t* buffers) noexcept;
  BUFMAP_API std::int32_t insert(const Tag& tag, BufferId buffer) noexcept;
  // Returns what the tag mapped to. It is erased if that is `only`, or `only` is kAnyBuffer.
  BUFMAP_API std::int32_t erase(const Tag& tag, BufferId only) noexcept;
  BUFMAP_API std::int32_t replace(const Tag& tag, BufferId expected, BufferId desired) noexcept;
  BUFMAP_API int visit(int (*visitor)(void*, const Tag*, BufferId), void* context) noexcept;

  TableView table;
  TableClientRecord* record;
  std::uint32_t slot;
  Origin origin{};  // A forked child may read, but the record is still its parent's to write.
  bool inserted_since_miss = false;  // Then its next miss is probably followed by an insert too.

  const void* next_hint_set = record;  // That insert's. At first any mapped address will do.
};

}  // namespace bufmap::detail
