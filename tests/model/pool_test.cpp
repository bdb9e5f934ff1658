// The buffer pool: pinning against eviction, hot readers against writers, shared misses, flushing
// and truncation.
#include "model/pool_world.hpp"

namespace bufmap::test::pool_model {
namespace {

TEST(PoolModel, APinNeverLandsOnThePageThatReplacedItsOwn) {
  search([] {
    World world(1, kCold);
    world.read(0, 0);
    model::run({[&] { world.read(0, 0); }, [&] { world.read(1, 1); }});
    world.expect_nothing_lost();
  });
}

TEST(PoolModel, AHotPageIsNotEvictedUnderItsReader) {
  search([] {
    World world(1, kHotAtOnce);
    world.heat(0);
    const bool pin_first = model::choose(2) == 1;
    model::run({[&] { world.read(0, 0, pin_first); },
                [&] {
                  world.read(1, 1);
                  world.read(1, 1);  // The buffer is hot again, with another page.
                }});
    world.expect_nothing_lost();
  });
}

TEST(PoolModel, AWriterExcludesReaders) {
  search_cold_and_hot(
      [](std::uint32_t hot_after) {
        World world(1, hot_after);
        world.read(0, 0);
        world.read(0, 0);
        const bool pin_first = model::choose(2) == 1;
        model::run({[&] { world.read(0, 0, pin_first); }, [&] { world.write(1, 0); }});
        world.expect_nothing_lost();
      },
      2);
}

// The first read makes the page hot, perhaps after the writer has pinned it. The second is in a
// slot.
TEST(PoolModel, AWriterExcludesTheReaderOfAPageThatHasJustBecomeHot) {
  search([] {
    World world(1, kHotAtOnce);
    world.read(0, 0);
    ASSERT_EQ(world.stats().hot, 0U);
    model::run({[&] { world.write(0, 0); }, [&] { world.read(1, 0), world.read(1, 0); }});
    world.expect_nothing_lost();
  });
}

TEST(PoolModel, AnUpgradeExcludesReadersAndADowngradeWriters) {
  search_cold_and_hot([](std::uint32_t hot_after) {
    World world(1, hot_after);
    world.read(0, 0);
    world.read(0, 0);
    const auto upgrade = [&](unsigned index) {
      bufmap_page pin = world.get(index, 0, LockMode::shared);
      if (world.client(index).try_upgrade(pin)) {
        world.change(index, pin);
        world.client(index).downgrade(pin);
      }
      world.check(pin);
      world.client(index).release(pin);
    };
    const bool waits = model::choose(2) == 1;
    model::run({[&] { upgrade(0); }, [&] { waits ? world.write(1, 0) : upgrade(1); }});
    world.expect_nothing_lost();
  });
}

TEST(PoolModel, ACleanupLockWaitsForThePinOfAFormerReader) {
  search_cold_and_hot([](std::uint32_t hot_after) {
    World world(1, hot_after);
    world.read(0, 0);
    world.read(0, 0);
    const auto scan = [&] {
      bufmap_page pin = world.get(0, 0, LockMode::shared);
      world.client(0).unlock(pin);
      world.check(pin);
      world.client(0).release(pin);
    };
    model::run({scan, [&] { world.clean_up(1, 0); }});
    world.expect_nothing_lost();
  });
}

// The two words are atomic, so that the checker may give the reader an old value of either.
TEST(PoolModel, AViewThatIsStillCurrentSawNoPartOfAWrite) {
  search(
      [] {
        World world(1, kCold);
        bufmap_page pin = world.get(0, 0, LockMode::none);
        auto* words = static_cast<detail::Atomic<std::uint64_t>*>(pin.data) + 1;
        const auto set = [&](std::uint64_t value) {
          words[0].store(value, detail::relaxed);
          words[1].store(value, detail::relaxed);
        };
        set(1);
        const auto write = [&] {
          EXPECT_EQ(world.client(0).lock(pin, LockMode::exclusive), Status::ok);
          set(2);
          world.client(0).release(pin);
        };
        const auto read = [&] {
          if (bufmap_page_view view{}; world.client(1).view(tag_of(0), view) == Status::ok) {
            const bool whole = words[0].load(detail::relaxed) == words[1].load(detail::relaxed);
            model::require(
                whole || !world.client(1).locator().label(view.buffer).is_unchanged(view.version),
                "a torn read");
          }
        };
        model::run({write, read});
      },
      2);
}

TEST(PoolModel, APageThatMovesKeepsItsWritesAndMissesNoFlush) {
  std::uint64_t moves = 0;
  search([&] {
    World world(4, kCold, 2, true);
    std::uint32_t misplaced = 0;
    for (std::uint32_t block = 0; block < 3; ++block) {
      bufmap_page pin = world.get(0, block, LockMode::exclusive);
      world.change(0, pin);
      misplaced =
          world.client(0).session().pool.homes(detail::Key::of(tag_of(block))).has(pin.buffer)
              ? misplaced
              : block;
      world.client(0).release(pin);
    }
    const unsigned rival = model::choose(4);  // It writes one of the blocks, or flushes.
    model::run({[&] { world.read(1, misplaced); },
                [&] {
                  if (rival < 3) {
                    world.write(0, rival);
                  } else {
                    EXPECT_EQ(world.client(0).flush(), Status::ok);
                    EXPECT_EQ(world.disk.values, world.latest);
                  }
                }});
    moves += world.client(1).session().record.moves.get();
    world.expect_nothing_lost();
    EXPECT_EQ(world.disk.reads, 3U);
  });
  EXPECT_GT(moves, 0U);
}

TEST(PoolModel, OneMovingPinIsNeverTakenForTwo) {
  search_cold_and_hot([](std::uint32_t hot_after) {
    World world(2, hot_after);
    for (const std::uint32_t block : {0U, 0U, 1U, 1U}) {
      world.read(0, block);
    }
    const std::uint32_t first = model::choose(2);
    bufmap_page pin = world.get(0, first, LockMode::none);
    const auto move_pin = [&] {
      world.client(0).release(pin);
      pin = world.get(0, 1 - first, LockMode::none);
    };
    const auto reserve = [&] {
      const Result<BufferId> idle = world.client(1).evictor().reserve_idle_buffer();
      model::require(idle.ok(), "all_pinned, with one pin in two buffers");
      if (*idle != BUFMAP_NONE) {
        world.client(1).session().pool.descriptor(*idle).give_up_claim();
      }
    };
    model::run({move_pin, reserve});
    world.client(0).release(pin);
  });
}

// A shrink polls for pins, so deadlines must pass.
TEST(PoolModel, AShrinkLosesNoWriteAndLeavesNoPageInARetiredBuffer) {
  model::check(model::bounded(1, 1).reduced(), [] {
    World world(2, kCold);
    world.write(0, 0);
    world.write(0, 1);
    const std::uint32_t block = model::choose(3);
    Status shrunk = Status::ok;
    model::run({[&] { shrunk = detail::resize_pool(world.client(0), 1); },
                [&] { world.write(1, block); }});
    EXPECT_EQ(world.stats().used, shrunk == Status::ok ? 1U : 2U);
    world.expect_nothing_lost();
  });
}

TEST(PoolModel, EvictionLosesNoWrite) {
  search(
      [] {
        World world(1, kCold);
        world.write(0, 0);
        model::run({[&] { world.write(0, 0); }, [&] { world.read(1, 1); }});
        world.expect_nothing_lost();
      },
      2);
}

TEST(PoolModel, TwoMissesReadOnceAndAFailureWakesTheWaiter) {
  search([] {
    World world(2, kCold);
    const unsigned failures = world.disk.failing_read = model::choose(2);
    unsigned failed = 0;
    const auto miss = [&](unsigned index) {
      failed += world.use(index, 0, LockMode::shared) != Status::ok;
    };
    model::run({[&] { miss(0); }, [&] { miss(1); }});
    EXPECT_EQ(failed, failures);
    EXPECT_EQ(world.disk.reads, 1 + failures);
    EXPECT_EQ(world.stats().used, 1U);
  });
}

TEST(PoolModel, AFlushStoresEarlierWritesAndKeepsLaterOnesDirty) {
  search([] {
    World world(1, kCold);
    world.write(0, 0);
    const auto flush = [&] {
      EXPECT_EQ(world.client(0).flush(), Status::ok);
      EXPECT_GE(world.disk.values[0], 1U);
    };
    const bool evicts = model::choose(2) == 1;
    model::run({flush, [&] { world.write(1, evicts ? 1 : 0); }});
    world.expect_nothing_lost();
  });
}

TEST(PoolModel, NoPageSurvivesATruncation) {
  search([] {
    World world(2, kCold);
    world.write(0, 1);
    Status dropped = Status::ok;
    const std::uint32_t block = 1 + model::choose(2);
    model::run({[&] { dropped = world.client(0).drop(Range::blocks(tag_of(1))); },
                [&] { static_cast<void>(world.use(1, block, LockMode::exclusive)); }});
    if (dropped == Status::ok) {
      EXPECT_EQ(world.stats().used, 0U);
    } else {
      EXPECT_EQ(dropped, Status::page_pinned);
      world.expect_nothing_lost();
    }
  });
}

}  // namespace
}  // namespace bufmap::test::pool_model
