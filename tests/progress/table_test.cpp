// A table client is frozen, and killed, at each of its steps in turn.
#include <bufmap/table.hpp>

#include <gtest/gtest.h>

#include <functional>
#include <ostream>

#include "linearizability/tiny_table.hpp"
#include "progress/process.hpp"
#include "support/scale.hpp"

namespace bufmap::test {
namespace {

// Tests of two steps at once take only every so many of the second.
constexpr unsigned kStride = kSlowBuild ? 13 : 1;

struct Case {
  const char* name;
  unsigned filled;
  Script victim;
  Script rival;  // Makes the victim's swaps fail, or leaves it work to finish.

  friend std::ostream& operator<<(std::ostream& out, const Case& c) { return out << c.name; }
};

// Empties the table, refills it to its capacity in another order, and looks at all of it.
Script upheaval() {
  Script script;
  for (unsigned key = 0; key < kKeys; ++key) {
    script.push_back(op::erase(key));
  }
  for (unsigned key = kKeys; key-- > 0;) {
    script.insert(script.end(), {op::insert(key, 9), op::lookup(key)});
  }
  return script;
}

const Script kUpheaval = upheaval();
const TinyTags kTags = tiny_tags(kKeys);

class TableProgress : public testing::TestWithParam<Case> {
 protected:
  enum Name : unsigned { kVictim, kRival, kSurvivor };

  // Runs `story` on a new table, which must end whole. Returns what `story` does.
  unsigned on_new_table(const std::function<unsigned()>& story) {
    unsigned steps = 0;
    Process::run([&] {
      RecordedTable table(memory_, kTags, GetParam().filled);
      table_ = &table;
      steps = story();
      table->recover();
      EXPECT_EQ(table.audit(), "");
      EXPECT_TRUE(table.hints_are_sound());
    });
    return steps;
  }

  unsigned act(Name name, const Script& script, const Fate& fate = {}) {
    const auto body = [&] {
      Table::Client client = *(*table_)->attach();
      table_->run(client, name, script);
    };
    return Process::run(body, fate);
  }
  unsigned victim(const Fate& fate) { return act(kVictim, GetParam().victim, fate); }
  unsigned rival(const Fate& fate = {}) { return act(kRival, GetParam().rival, fate); }
  unsigned recover(const Fate& fate) {
    return Process::run([&] { (*table_)->recover(); }, fate);
  }

  void survive(unsigned stalled_clients) {
    act(kSurvivor, kUpheaval);
    const Table::Stats stats = (*table_)->stats();
    EXPECT_LE(stats.retired, stalled_clients * stats.retired_limit / stats.max_clients);
    EXPECT_EQ((*table_)->check(), Status::ok);
  }

 private:
  TinyMemory memory_{};
  RecordedTable* table_ = nullptr;
};

TEST_P(TableProgress, OthersFinishWhileItIsFrozen) {
  for_each_step([&](unsigned step) {
    SCOPED_TRACE(step);
    return on_new_table([&] { return victim({step, [&] { survive(1); }}); });
  });
}

TEST_P(TableProgress, OthersFinishWhileTwoAreFrozen) {
  for_each_step([&](unsigned first) {
    unsigned steps = 0;
    const auto attempt = [&](unsigned second) {
      SCOPED_TRACE(testing::Message() << "frozen at " << first << " and " << second);
      return on_new_table([&] {
        unsigned rival_steps = 0;
        steps = victim({first, [&] { rival_steps = rival({second, [&] { survive(2); }}); }});
        return rival_steps;
      });
    };
    for_each_step(attempt, first % kStride, kStride);
    return steps;
  });
}

TEST_P(TableProgress, RecoveryFollowsADeathAtOnceOrLate) {
  for (const bool late : {false, true}) {
    for_each_step([&](unsigned step) {
      SCOPED_TRACE(step);
      return on_new_table([&] {
        const unsigned steps = victim({.killed_at = step});
        if (late) {
          survive(1);
        }
        return steps;
      });
    });
  }
}

TEST_P(TableProgress, RecoveryFollowsADeathAfterALostRace) {
  for_each_step([&](unsigned frozen) {
    unsigned steps = 0;
    const auto attempt = [&](unsigned killed) {
      SCOPED_TRACE(testing::Message() << "frozen at " << frozen << ", killed at " << killed);
      return steps = on_new_table([&] { return victim({frozen, [&] { rival(); }, killed}); });
    };
    for_each_step(attempt, frozen, kStride);
    return steps;
  });
}

// The other client may have given the dead one's node the very state that recovery looks for.
TEST_P(TableProgress, RecoveryRunsBesideAFrozenClient) {
  for_each_step([&](unsigned killed) {
    unsigned steps = 0;
    const auto attempt = [&](unsigned frozen) {
      SCOPED_TRACE(testing::Message() << "killed at " << killed << ", frozen at " << frozen);
      return on_new_table([&] {
        steps = victim({.killed_at = killed});
        return rival({frozen, [&] { recover({}); }});
      });
    };
    for_each_step(attempt, killed % kStride, kStride);
    return steps;
  });
}

TEST_P(TableProgress, RecoveryItselfIsFrozenOrKilled) {
  for_each_step([&](unsigned killed) {
    unsigned steps = 0;
    for (const bool dies : {false, true}) {
      const auto attempt = [&](unsigned step) {
        SCOPED_TRACE(testing::Message() << "killed at " << killed << ", recovery at " << step);
        return on_new_table([&] {
          steps = victim({.killed_at = killed});
          return recover(dies ? Fate{.killed_at = step} : Fate{step, [&] { survive(1); }});
        });
      };
      for_each_step(attempt, killed % kStride, kStride);
    }
    return steps;
  });
}

INSTANTIATE_TEST_SUITE_P(
    Each, TableProgress,
    testing::Values(
        Case{"Lookup", kSpare, {op::lookup(kTail)}, {op::erase(kMiddle)}},
        Case{"InsertAtHome", 1, {op::insert(1)}, {op::insert(2), op::erase(1), op::erase(2)}},
        Case{"InsertOnChain", kMiddle, {op::insert(kHead)}, {op::erase(kHead), op::erase(kTail)}},
        Case{
            "InsertOfFirstLink", kTail, {op::insert(kTail)}, {op::erase(kTail), op::insert(kTail)}},
        Case{"InsertOfLastEntry", kSpare, {op::insert(kSpare)}, {op::insert(kSpare)}},
        Case{"ReplaceOnChain", kMiddle, {op::replace(kTail, 7, 8)}, {op::erase(kTail)}},
        Case{"EraseAtHome", 2, {op::erase(0)}, {op::erase(0), op::insert(0)}},
        Case{"EraseAndMove", kHead, {op::erase(0)}, {op::erase(kMiddle), op::insert(kHead)}},
        Case{"EraseOfHead", kSpare, {op::erase(kHead)}, {op::erase(kHead), op::insert(kSpare)}},
        Case{"EraseOfTail", kSpare, {op::erase(kTail)}, {op::erase(kMiddle)}}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace bufmap::test
