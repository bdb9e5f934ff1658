// Tables so small that tags collide and nodes are reused at once, and histories of them.
#pragma once

#include <bufmap/table.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "linearizability/history.hpp"
#include "table/bare_table.hpp"
#include "table/hint_words.hpp"

namespace bufmap::test {

// There are as many keys as the table has capacity, so it may never refuse an insert.
inline constexpr unsigned kKeys = 8;
inline constexpr unsigned kKeysAtHome = 4;  // A bucket's later entries go on its chain.
inline constexpr Table::Config kTinyConfig{.capacity = kKeys, .max_clients = 4};

// With every key below kSpare in one bucket, its chain is kHead -> kMiddle -> kTail.
inline constexpr unsigned kTail = kKeysAtHome, kMiddle = kTail + 1, kHead = kTail + 2;
inline constexpr unsigned kSpare = kTail + 3;

struct TinyMemory {
  alignas(kAlignment) std::array<std::byte, 4096> bytes;
};

using TinyTags = std::array<Tag, kKeys>;

// The first `crowd` tags share a bucket, and the rest do not share it. Many share a block number,
// or have each other's complement, which is what an erase leaves behind.
inline TinyTags tiny_tags(unsigned crowd) {
  TinyMemory memory;
  const Table table = *Table::create(memory.bytes, kTinyConfig);
  Table::Client client = *table.attach();
  TinyTags tags{};
  for (std::uint32_t key = 0, tried = 0; key < kKeys; ++tried) {
    constexpr std::uint32_t kBlocks[] = {0, 1, ~0U};
    tags[key] = {1, 1, tried, 0, kBlocks[key % 3]};
    EXPECT_TRUE(client.insert(tags[key], 0).ok());
    const bool crowds = table.stats().longest_chain == std::min(key, crowd) + 1;
    if (!crowds || key >= crowd) {
      client.erase(tags[key]);
    }
    key += crowds == (key < crowd) ? 1 : 0;
  }
  return tags;
}

// Carries out an operation. A refused insert gets a result that no map would give.
inline std::int32_t perform(Table::Client& client, const Tag& tag, const Operation& operation) {
  constexpr std::int32_t kAbsent = Operation::kAbsent;
  const auto code = [](const Result<std::optional<BufferId>>& mapped) {
    return mapped ? mapped->value_or(Operation::kAbsent)
                  : static_cast<std::int32_t>(mapped.status());
  };
  switch (operation.kind) {
    case Operation::Kind::insert:
      return code(client.insert(tag, operation.argument));
    case Operation::Kind::replace:
      return code(client.replace(tag, operation.argument, operation.replacement));
    case Operation::Kind::hint:
      return client.lookup_hint(tag).value_or(kAbsent);
    case Operation::Kind::erase:
      return client.erase(tag).value_or(kAbsent);
    case Operation::Kind::erase_if:
      return client.erase_if(tag, operation.argument) ? operation.argument : kAbsent;
    default:
      return client.lookup(tag).value_or(kAbsent);
  }
}

// Builders of scripts. Ids repeat unless they are given, so that a stale swap could succeed.
namespace op {
using Kind = Operation::Kind;
constexpr Operation lookup(unsigned key) { return {Kind::lookup, key}; }
constexpr Operation insert(unsigned key, BufferId id = 7) { return {Kind::insert, key, id}; }
constexpr Operation erase(unsigned key) { return {Kind::erase, key}; }
constexpr Operation erase_if(unsigned key, BufferId id) { return {Kind::erase_if, key, id}; }
constexpr Operation replace(unsigned key, BufferId from, BufferId to) {
  return {.kind = Kind::replace, .key = key, .argument = from, .replacement = to};
}
constexpr Operation hint(unsigned key) { return {Kind::hint, key}; }
}  // namespace op

// `below(n)` gives a number below n. Half of all operations go to two keys, so that clients meet.
template <class Below>
Operation random_operation(Below below) {
  const unsigned key = below(2U) == 0 ? below(kKeys) : kTail + below(2U);
  const auto id = static_cast<BufferId>(7 + below(2U));
  const std::array menu = {op::lookup(key), op::insert(key, id),   op::insert(key, id),
                           op::erase(key),  op::erase_if(key, id), op::replace(key, id, 15 - id),
                           op::hint(key)};
  return menu[below(unsigned{menu.size()})];
}

using Script = std::vector<Operation>;

// A tiny table and its history, for clients that take turns on one thread.
class RecordedTable {
 public:
  // Keys below `filled` start out mapped to 7. The chain has the highest at its head.
  RecordedTable(TinyMemory& memory, const TinyTags& tags, unsigned filled, bool bare = false)
      : table_(bare ? *detail::BareTable::create(memory.bytes, kTinyConfig)
                    : *Table::create(memory.bytes, kTinyConfig)),
        memory_(memory.bytes),
        tags_(tags) {
    Table::Client client = *table_.attach();
    for (unsigned key = 0; key < filled; ++key) {
      run(client, kOwner, {op::insert(key)});
    }
  }

  const Table* operator->() const { return &table_; }

  // `name` tells this client from those that it overlaps with.
  void run(Table::Client& client, unsigned name, const Script& script) {
    for (Operation operation : script) {
      operation.client = name;
      operation.invoked = ++clock_;
      const std::size_t index = history_.size();
      history_.push_back(operation);
      const std::int32_t result = perform(client, tags_[operation.key], operation);
      history_[index].result = result;
      history_[index].returned = ++clock_;
    }
  }

  // Once every client has detached or been recovered: what is wrong, or nothing.
  std::string audit() {
    if (const char* problem = nullptr; table_.check(&problem) != Status::ok) {
      return problem;
    }
    if (const Table::Stats stats = table_.stats(); stats.retired != 0 || stats.clients != 0) {
      return "a node or a slot was never freed";
    }
    Table::Client client = *table_.attach();
    for (unsigned key = 0; key < kKeys; ++key) {
      run(client, kOwner, {op::insert(key, 1000)});
    }
    if (client.insert(Tag{}, 0).status() != Status::table_full) {
      return "a lone client was not refused at the capacity";
    }
    return find_violation(history_);
  }

  // After audit(): empties the table, and says whether its hint array is left with no word and no
  // debt. An entry that had neither a word nor a count leaves a debt.
  bool hints_are_sound() {
    Table::Client client = *table_.attach();
    for (const Tag& tag : tags_) {
      client.erase(tag);
    }
    const HintCensus census = hint_census(memory_, kTinyConfig);
    return census.words == 0 && census.overflows >= 0;
  }

 private:
  static constexpr unsigned kOwner = 99;

  Table table_;
  Memory memory_;
  const TinyTags& tags_;
  std::vector<Operation> history_;
  std::uint64_t clock_ = 0;
};

}  // namespace bufmap::test
