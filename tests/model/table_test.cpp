// The table under every schedule and stale read. Each execution's history must be linearizable,
// and must leave no garbage and the exact capacity.
#include <bufmap/table.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "linearizability/tiny_table.hpp"
#include "model/checker.hpp"

namespace bufmap::test {
namespace {

using namespace op;

constexpr model::Search kEveryExecution = model::exhaustive().reduced();
constexpr model::Search within(unsigned preemptions, unsigned stale_reads) {
  return model::bounded(preemptions, stale_reads).reduced();
}

TinyMemory memory;

const TinyTags kOneBucket = tiny_tags(kKeys);
const TinyTags kSeveralBuckets = tiny_tags(kKeysAtHome + 2);

// Gives each script a thread, and `bystander` one more.
void run_scripts(RecordedTable& table, const std::vector<Script>& scripts,
                 const model::Body& bystander = {}) {
  std::vector<Table::Client> clients;
  std::vector<model::Body> threads;
  for (unsigned i = 0; i < scripts.size(); ++i) {
    clients.push_back(*table->attach());
    threads.emplace_back([&, i] { table.run(clients[i], i, scripts[i]); });
  }
  if (bystander) {
    threads.push_back(bystander);
  }
  model::run(threads);
}

// The fences of the hint array could hide an order that a table without one lacks, so both race.
void race(const model::Search& search, unsigned filled, const std::vector<Script>& scripts) {
  for (const bool bare : {false, true}) {
    model::check(search, [&] {
      RecordedTable table(memory, kOneBucket, filled, bare);
      run_scripts(table, scripts);
      EXPECT_EQ(table.audit(), "");
      EXPECT_TRUE(bare || table.hints_are_sound());
    });
  }
}

Script random_script(unsigned length) {
  Script script(length);
  std::ranges::generate(script, [] { return random_operation(model::choose); });
  return script;
}

TEST(TableModel, LookupBesideInsert) {
  race(kEveryExecution, 0, {{lookup(1)}, {insert(1, INT32_MAX)}});  // No word holds this id.
  race(within(3, 2), 0, {{lookup(1)}, {insert(1)}});
  race(within(3, 2), kTail, {{lookup(kTail)}, {insert(kTail)}});
}

TEST(TableModel, LookupBesideErase) {
  race(kEveryExecution, 1, {{lookup(0)}, {erase(0)}});
  race(within(2, 2), 1, {{lookup(0), lookup(0)}, {erase(0)}});
  race(within(2, 2), kSpare, {{lookup(kTail)}, {erase(kMiddle)}});
}

TEST(TableModel, TwoErasesOfOneTag) {
  race(kEveryExecution, 1, {{erase(0)}, {erase_if(0, 7)}});
  race(within(2, 1), kMiddle, {{erase(kTail)}, {erase(kTail)}});
}

TEST(TableModel, TwoInsertsOfOneTag) {
  race(within(2, 1), 0, {{insert(0, 1)}, {insert(0, 2)}});
  race(within(2, 1), kTail, {{insert(kTail, 1)}, {insert(kTail, 2)}});
}

// Keys 0 and 3 have one block number.
TEST(TableModel, LookupWhileItsNodeIsReused) {
  for (const unsigned key : {0U, 3U}) {
    race(within(2, 2), 1, {{lookup(key)}, {erase(0), insert(3, 8)}});
  }
  race(within(3, 0), 1, {{lookup(3)}, {erase(0), insert(3, 8), erase(3), insert(0, 9)}});
  race(within(2, 1), kSpare, {{lookup(kTail)}, {erase(kMiddle), insert(kSpare, 8)}});
}

TEST(TableModel, EraseWhileItsNodeIsReused) {
  race(within(2, 1), 1, {{erase(0)}, {erase(0), insert(1), erase(1), insert(2)}});
  race(within(2, 1), kMiddle, {{erase(kTail)}, {erase(kTail), insert(kMiddle)}});
}

TEST(TableModel, AGuardGoesUpAsItsNodeIsFreed) {
  race(within(3, 2), kMiddle, {{erase(kTail)}, {erase(kTail), insert(kMiddle)}});
}

// The node's phase flips under the first client. The third must not find its entry too early.
TEST(TableModel, InsertWhileItsNodeIsReused) {
  race(within(2, 1), 0, {{insert(0, 1)}, {insert(1, 2), erase(1)}, {erase(0)}});
}

TEST(TableModel, NeighboursLeaveTheChainTogether) {
  race(within(2, 1), kSpare, {{erase(kMiddle)}, {erase(kTail)}});
  race(within(2, 1), kSpare, {{erase(kHead)}, {erase(kMiddle)}});
}

// The first client helps to unlink kMiddle. Without a hazard, kHead's state word would recur.
TEST(TableModel, UnlinkWhileThePredecessorIsReused) {
  race(within(2, 0), kSpare,
       {{erase(kTail)}, {erase(kMiddle), erase(kHead), insert(kMiddle), insert(kHead)}});
}

// Two inserts into one node flip its phase bit back, so only the version shows that 1 has come in.
TEST(TableModel, InsertWhileAnotherNodesPhaseRecurs) {
  race(within(2, 0), 0, {{insert(1)}, {insert(0), erase(0), insert(1)}});
}

TEST(TableModel, ClientsSeeEachOthersFinishedWrites) {
  race(within(1, 2), 0, {{insert(0), lookup(1)}, {insert(1), lookup(0)}});
  race(within(1, 2), 2, {{erase(0), lookup(1)}, {erase(1), lookup(0)}});
}

TEST(TableModel, AnEraseMakesRoomInAFullTable) {
  race(within(2, 1), kKeys, {{erase(0)}, {erase(0), insert(0)}});
  race(within(2, 1), kKeys, {{erase(0)}, {insert(0)}});
}

// The first client's erase leaves the only room as credit, which the second client revokes.
TEST(TableModel, ARevocationCrossesAnInsertAndADetach) {
  model::check(within(2, 1), [] {
    RecordedTable table(memory, kSeveralBuckets, kKeys);
    std::optional<Table::Client> holder = *table->attach();
    table.run(*holder, 1, {erase(0)});
    run_scripts(table, {{insert(0)}}, [&] {
      table.run(*holder, 1, {insert(0)});
      holder.reset();
    });
    EXPECT_EQ(table.audit(), "");
  });
}

// Keys 0 and 3 have one block number, and so do kTail and key 1. To miss a finished write, a search
// must read the old control word each time that it validates a node.
TEST(TableModel, ASearchThatComparesSeveralKeysSeesFinishedWrites) {
  for (const model::Search search : {within(2, 2), within(0, model::kUnlimited)}) {
    race(search, 3, {{lookup(3)}, {insert(3)}});
    race(search, 4, {{lookup(3)}, {erase(3)}});
    race(search, kSpare, {{lookup(kTail)}, {erase(kTail)}});
  }
}

TEST(TableModel, AReplaceLeavesNoGapAndHasOneWinner) {
  for (const unsigned key : {0U, kTail}) {
    race(within(2, 2), key + 1, {{lookup(key), lookup(key)}, {replace(key, 7, 8)}});
    race(within(2, 1), key + 1, {{replace(key, 7, 8)}, {replace(key, 7, 9)}});
    race(within(2, 1), key + 1, {{replace(key, 7, 8)}, {erase_if(key, 7)}});
  }
}

TEST(TableModel, ReplaceWhileItsNodeIsReusedOrItsSuccessorLeaves) {
  race(within(2, 1), 1, {{replace(0, 7, 8)}, {erase(0), insert(1), erase(1), insert(2)}});
  race(within(2, 1), kMiddle, {{replace(kTail, 7, 8)}, {erase(kTail), insert(kMiddle)}});
  race(within(2, 1), kHead, {{replace(kMiddle, 7, 8)}, {erase(kTail)}});
}

// Erasing key 0 brings the chain's head home.
TEST(TableModel, AnEntryIsFoundWhileItMoves) {
  race(within(2, 2), kMiddle, {{erase(0)}, {lookup(kTail), lookup(kTail)}});
  race(within(2, 1), kHead, {{erase(0)}, {lookup(kTail), insert(kMiddle, 8)}});
  race(within(2, 1), kMiddle, {{erase(0), insert(kHead)}, {hint(kTail), lookup(kTail)}});
}

// The node that it left still looks chained while the mover is stalled.
TEST(TableModel, AnEntryThatMovedAndWasErasedIsGone) {
  race(within(1, 3), kMiddle, {{erase(0)}, {erase(kTail)}, {lookup(kTail)}});
  // Only key 1 has kTail's block number, so this lookup goes straight to the chain.
  race(within(1, 4), kMiddle, {{erase(1)}, {erase(kTail)}, {lookup(kTail)}});
}

TEST(TableModel, AMoveLosesNoWriteToTheHead) {
  race(within(2, 1), kMiddle, {{erase(0)}, {erase(kTail)}});
  race(within(2, 1), kMiddle, {{erase(0)}, {replace(kTail, 7, 8)}});
  race(within(2, 1), kHead, {{erase(0)}, {erase(kTail)}});  // It changes the head's link.
}

TEST(TableModel, AMoveBesideAnotherOrAPush) {
  race(within(2, 1), kHead, {{erase(0)}, {erase(1)}});
  race(within(2, 1), kMiddle, {{erase(0)}, {insert(kMiddle)}});
}

TEST(TableModel, AWordDoesNotOutliveItsEntry) {
  race(within(2, 2), 0, {{insert(0)}, {erase(0)}});
  race(within(2, 1), kTail, {{insert(kTail)}, {erase(kTail)}});
  race(within(2, 1), 0, {{insert(0)}, {replace(0, 7, 8)}});
  race(within(2, 1), 1, {{replace(0, 7, 8)}, {replace(0, 8, 9), erase(0)}});
}

TEST(TableModel, TwoInsertsIntoOneSetLoseNoWord) {
  for (unsigned key = 1; key < kKeysAtHome; ++key) {  // The array has three sets.
    for (unsigned other = 0; other < key; ++other) {
      race(within(1, 1), 0, {{insert(key, 1)}, {insert(other, 2)}});
    }
  }
}

// The insert that loses has put its id in a node by then.
TEST(TableModel, AHintNeverGivesTheIdOfAnInsertThatLost) {
  race(within(2, 1), 0, {{hint(1)}, {insert(1, 1)}, {insert(1, 2)}});
  race(within(2, 0), kTail, {{hint(kMiddle)}, {insert(kMiddle, 1)}, {insert(kMiddle, 2)}});
}

// `writer` ends by mapping a key to 2, which no bucket may give as a hint before a lookup would.
void expect_no_early_hint(unsigned filled, const Script& before, const Script& writer) {
  model::check(within(2, 1), [&] {
    RecordedTable table(memory, kOneBucket, filled, /*bare=*/true);
    Table::Client reader = *table->attach();
    table.run(reader, 1, before);
    const Tag& tag = kOneBucket[writer.back().key];
    run_scripts(table, {writer}, [&] {
      if (reader.lookup_hint(tag) == 2) {
        EXPECT_EQ(reader.lookup(tag), 2);
      }
    });
  });
}

// The set-up leaves kMiddle's block number in no home node, and its bit in the chain's filter.
TEST(TableModel, AHintIgnoresANodeUntilItJoinsTheChain) {
  expect_no_early_hint(kHead, {erase(2), insert(kHead), erase(kMiddle)}, {insert(kMiddle, 2)});
}

TEST(TableModel, AHintWhileItsNodeIsReused) {
  // The second insert is in phase with the control word that the hint read first.
  expect_no_early_hint(0, {}, {insert(1, 1), erase(1), insert(1, 2)});
  race(within(2, 2), 2, {{hint(1)}, {erase(1), insert(2, 8)}});
  race(within(2, 2), kHead, {{hint(kTail)}, {erase(kTail), insert(kHead, 8)}});
}

TEST(TableModel, VisitSeesEachLastingEntryOnce) {
  model::check(within(2, 1), [] {
    RecordedTable table(memory, kOneBucket, kSpare);
    Table::Client visitor = *table->attach();
    std::array<unsigned, kKeys> seen{};
    run_scripts(table, {{erase(kMiddle), insert(kSpare)}}, [&] {
      visitor.visit([&](const Tag& tag, BufferId) {
        ++seen.at(
            static_cast<std::size_t>(std::ranges::find(kOneBucket, tag) - kOneBucket.begin()));
      });
    });
    for (unsigned key = 0; key < kKeys; ++key) {
      EXPECT_TRUE(seen[key] == 1 || (seen[key] == 0 && (key == kMiddle || key == kSpare))) << key;
    }
  });
}

// A record that names the next node must not be seen ahead of the last one's release.
TEST(TableModel, TheCheckBlamesNoClientThatMovesOn) {
  model::check(within(1, 4), [] {
    RecordedTable table(memory, kOneBucket, 2);
    run_scripts(table, {{erase(0), erase(1)}}, [&] { EXPECT_EQ(table->check(), Status::ok); });
  });
}

TEST(TableModel, RandomScripts) {
  model::check(model::seeded(6000), [] {
    RecordedTable table(memory, model::choose(2) == 0 ? kOneBucket : kSeveralBuckets,
                        kKeysAtHome + model::choose(kKeys - kKeysAtHome + 1));
    run_scripts(table, {random_script(4), random_script(4), random_script(4)}, [&] {
      const char* problem = nullptr;
      EXPECT_EQ(table->check(&problem), Status::ok) << problem;
    });
    EXPECT_EQ(table.audit(), "");
  });
}

TEST(TableModel, RandomScriptsWithDeaths) {
  model::check(model::seeded(6000), [] {
    RecordedTable table(memory, model::choose(2) == 0 ? kOneBucket : kSeveralBuckets, kSpare);
    const std::vector<Script> scripts = {random_script(3), random_script(3), random_script(5)};
    const auto work = [&](unsigned name) {
      Table::Client client = *table->attach();
      table.run(client, name, scripts[name]);
    };
    const auto work_then_recover = [&](unsigned name) {
      model::run_mortal([&] { work(name); });
      model::run_mortal([&] { table->recover(); });
      table->recover();
    };
    model::run({[&] { work_then_recover(0); }, [&] { work_then_recover(1); }, [&] { work(2); }});
    table->recover();
    EXPECT_EQ(table.audit(), "");
    EXPECT_TRUE(table.hints_are_sound());
  });
}

}  // namespace
}  // namespace bufmap::test
