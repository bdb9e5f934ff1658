// Statistics and the invariant check. Both only read, and both survive damaged memory.
#include <bufmap/table.hpp>

#include <algorithm>
#include <optional>
#include <span>

#include "table/admission.hpp"
#include "table/layout.hpp"
#include "table/search.hpp"

namespace bufmap {
namespace detail {
namespace {

struct BucketSummary {
  std::uint64_t entries = 0;
  std::uint64_t chained = 0;
  const char* problem = nullptr;
};

// Says whether an entry that precedes `last` in the bucket has the same key.
bool has_duplicate(const TableView& table, Bucket& bucket, Control control, Node last,
                   const Key& key) {
  bool duplicate = false;
  walk_entries(table, bucket, control, kAllPlaces, [&](Node node, const Node::Contents& entry) {
    if (table.link(node) == table.link(last)) {
      return true;
    }
    duplicate = duplicate || entry.key == key;
    return duplicate;
  });
  return duplicate;
}

BucketSummary summarize(const TableView& table, Bucket& bucket, bool check_keys) {
  for (;;) {
    BucketSummary summary;
    const Control control = bucket.control();
    const auto count = [&](Node node, const Node::Contents& entry) {
      ++summary.entries;
      summary.chained += entry.state.is_home() ? 0U : 1U;
      if (check_keys && &table.bucket_of(entry.key) != &bucket) {
        summary.problem = "an entry is in the wrong bucket";
      } else if (check_keys && has_duplicate(table, bucket, control, node, entry.key)) {
        summary.problem = "two entries have the same tag";
      } else if (!entry.state.is_home() && !table.chain.may_hold(control, entry.key)) {
        summary.problem = "a chained entry is missing from its bucket's filter";
      }
      return summary.problem != nullptr;
    };
    const Walk walk = walk_entries(table, bucket, control, kAllPlaces, count);
    if (walk == Walk::kDamaged) {
      summary.problem = "a chain has a cycle, or a link to a node that is not chained";
    }
    if (walk != Walk::kChanged) {
      return summary;
    }
  }
}

bool holds_entry(State state) { return state.is_home() || state.kind() == State::kChained; }
bool is_garbage(State state) { return state != State::free() && !holds_entry(state); }

// Returns a sum that grows with every write, retry or guard, or nothing while a write is pending.
std::optional<std::uint64_t> activity(const TableView& table) {
  std::uint64_t sum = 0;
  bool pending = false;
  table.clients.for_each_active([&](std::uint32_t slot) {
    const TableClientRecord& record = table.records[slot];
    // These are read before and after the counts, or a write that begins and fails could go unseen.
    const auto retries_and_guards = [&] { return record.retries.read() + record.guards.read(); };
    sum += retries_and_guards();
    const OperationCount::Reading inserts = record.inserts.read();
    const OperationCount::Reading erases = record.erases.read();
    const OperationCount::Reading moves = record.moves.read();
    pending = pending || inserts.pending || erases.pending || moves.pending;
    sum += inserts.done + erases.done + moves.done + retries_and_guards();
  });
  return pending ? std::nullopt : std::optional(sum);
}

// Nobody would ever free garbage that no client's record names.
bool is_leaked(const TableView& table, Node node, State state) {
  bool named = false;
  table.clients.for_each_active([&](std::uint32_t slot) {
    const TableClientRecord& record = table.records[slot];
    named = named || record.node.read() == table.link(node) ||
            record.guarded.read() == table.link(node);
  });
  return !named && node.state() == state;
}

const char* find_problem(const TableView& table) {
  const auto activity_before = activity(table);
  std::uint64_t entries = 0;
  std::uint64_t filled_nodes = 0;
  bool leaked = false;
  for (Bucket& bucket : std::span(table.buckets, table.bucket_count)) {
    const BucketSummary summary = summarize(table, bucket, true);
    if (summary.problem != nullptr) {
      return summary.problem;
    }
    entries += summary.entries;
    for (unsigned i = 0; i < kBucketNodes; ++i) {
      const Node node(bucket, i);
      const State state = node.state();
      filled_nodes += holds_entry(state) ? 1U : 0U;
      leaked = leaked || (is_garbage(state) && is_leaked(table, node, state));
    }
  }
  const auto counted = static_cast<std::uint64_t>(size_lower_bound(table));

  if (!activity_before || activity(table) != activity_before) {
    return nullptr;  // Sums over the whole table mean nothing if it changed meanwhile.
  }
  if (leaked || filled_nodes != entries) {
    return "a node is neither free, nor an entry, nor held by a client";
  }
  return counted == entries ? nullptr : "the clients' counts do not add up to the entries";
}

}  // namespace
}  // namespace detail

Table::Stats Table::stats() const noexcept {
  Stats stats{};
  stats.capacity = view_.capacity;
  stats.max_clients = view_.clients.count();
  stats.clients = view_.clients.held();
  stats.buckets = view_.bucket_count;
  stats.retired_limit = detail::kGarbagePerClient * stats.max_clients;
  for (std::uint32_t slot = 0; slot < view_.clients.count(); ++slot) {
    stats.retries += view_.records[slot].retries.read();
  }
  for (detail::Bucket& bucket : std::span(view_.buckets, view_.bucket_count)) {
    const detail::BucketSummary summary = detail::summarize(view_, bucket, false);
    stats.size += summary.entries;
    stats.overflowed += summary.chained;
    stats.longest_chain = std::max(stats.longest_chain, summary.entries);
    ++stats.chain_lengths[std::min<std::uint64_t>(summary.entries, BUFMAP_TABLE_CHAIN_LENGTHS - 1)];
    for (unsigned i = 0; i < detail::kBucketNodes; ++i) {
      stats.retired += detail::is_garbage(detail::Node(bucket, i).state()) ? 1U : 0U;
    }
  }
  return stats;
}

Status Table::check(const char** problem) const noexcept {
  const char* found = detail::find_problem(view_);
  if (problem != nullptr) {
    *problem = found;
  }
  return found == nullptr ? Status::ok : Status::corrupt;
}

}  // namespace bufmap
