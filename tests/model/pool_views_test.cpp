// What holds nothing and must check afterwards: a view, a hint, and a scan of the descriptors.
#include "model/pool_world.hpp"

namespace bufmap::test::pool_model {
namespace {

using detail::pool::Position;

// Loads and changes every block, and returns one that the second client's next hit will move.
std::uint32_t load_misplaced(World& world) {
  std::vector<std::uint32_t> misplaced;
  for (std::uint32_t block = 0; block < 3; ++block) {
    world.write(0, block);
    if (!world.pool().homes(detail::Key::of(tag_of(block))).has(world.buffer_of(block))) {
      misplaced.push_back(block);
    }
  }
  model::require(!misplaced.empty(), "no page would move");
  return misplaced[model::choose(static_cast<unsigned>(misplaced.size()))];
}

// A client reads a page in place. It then turns its view into a lock, or for LockMode::none
// only checks it.
void view_and_lock(World& world, std::uint32_t block, LockMode mode, unsigned index = 0) {
  detail::PoolClient& client = world.client(index);
  bufmap_page_view view{};
  if (client.view(tag_of(block), view) != Status::ok) {
    return;
  }
  const Contents seen = *reinterpret_cast<const Contents*>(world.pool().page(view.buffer));
  if (mode == LockMode::none) {
    model::require(
        seen.block == block || !client.locator().label(view.buffer).is_unchanged(view.version),
        "a view showed another page");
    return;
  }
  bufmap_page pin{};
  if (const Status status = client.views().upgrade(view, mode, pin); status != Status::ok) {
    EXPECT_EQ(status, Status::page_changed);
    EXPECT_EQ(pin.data, nullptr);
    return;
  }
  world.check(pin);
  const Contents& locked = *static_cast<const Contents*>(pin.data);
  model::require(locked.block == block && seen.block == block && locked.value == seen.value,
                 "a view became a lock on a page that had changed");
  if (mode == LockMode::exclusive) {
    world.change(index, pin);
  }
  client.release(pin);
}

LockMode choose_lock() { return model::choose(2) == 0 ? LockMode::shared : LockMode::exclusive; }

// For `scenario(mode)`. The page's bytes are no atomics, so the checker cannot tell that a reader
// of new ones must see the new version. pool_test.cpp checks those fences.
void search_checks_and_locks(const std::function<void(LockMode)>& scenario) {
  model::check(model::bounded(1, 0).without_timeouts().reduced(),
               [&] { scenario(LockMode::none); });
  search([&] { scenario(choose_lock()); });
}

TEST(PoolViewsModel, AViewBecomesALockOnlyIfNoWriterCameBetween) {
  search_cold_and_hot([](std::uint32_t hot_after) {
    World world(1, hot_after);
    world.read(0, 0);
    world.read(0, 0);
    const LockMode mode = choose_lock();
    model::run({[&] { view_and_lock(world, 0, mode); }, [&] { world.write(1, 0); }});
    world.expect_nothing_lost();
  });
}

// The page comes back to the same buffer, and is changed under the lock that it was loaded with.
TEST(PoolViewsModel, AViewEndsWithAnEviction) {
  search_checks_and_locks([](LockMode mode) {
    World world(1, kCold);
    world.read(0, 0);
    model::run(
        {[&] { view_and_lock(world, 0, mode); }, [&] { world.read(1, 1), world.write(1, 0); }});
    world.expect_nothing_lost();
  });
}

TEST(PoolViewsModel, NoViewBeginsWhileALoaderHasTheExclusiveLock) {
  search([] {
    World world(1, kCold);
    const auto view = [&] {
      if (bufmap_page_view taken{}; world.client(0).view(tag_of(0), taken) == Status::ok) {
        model::require(world.latest[0] == 1, "a view began ahead of the loader's change");
      }
    };
    model::run({view, [&] { world.write(1, 0); }});
  });
}

TEST(PoolViewsModel, AViewEndsWithAMove) {
  std::uint64_t moves = 0;
  search_checks_and_locks([&](LockMode mode) {
    World world(3, kCold, 2, true);
    const std::uint32_t misplaced = load_misplaced(world);
    const std::uint32_t viewed = model::choose(3);
    model::run({[&] { view_and_lock(world, viewed, mode); }, [&] { world.read(1, misplaced); }});
    moves += world.pool().counters().moves;
    world.expect_nothing_lost();
  });
  EXPECT_GT(moves, 0U);
}

// The buffers are full, so a move exchanges two dirty pages, one of them towards the scan's start.
TEST(PoolViewsModel, AScanMissesNoPageThatMoves) {
  std::uint64_t moves = 0;
  search([&] {
    World world(3, kCold, 2, true);
    const std::uint32_t misplaced = load_misplaced(world);
    const auto flush = [&] {
      EXPECT_EQ(world.client(0).flush(), Status::ok);
      EXPECT_EQ(world.disk.values, world.latest);
    };
    model::run({flush, [&] { world.read(1, misplaced); }});
    moves += world.pool().counters().moves;
  });
  EXPECT_GT(moves, 0U);
}

// A database's pages are found by a scan of every buffer. A view moves one, and pins none.
TEST(PoolViewsModel, AScanMissesNoPageThatMovesAsItsDatabaseIsForgotten) {
  std::uint64_t moves = 0;
  search([&] {
    World world(3, kCold, 2, true);
    const std::uint32_t misplaced = load_misplaced(world);
    Status forgotten = Status::ok;
    bufmap_page_view view{};
    model::run({[&] { forgotten = world.client(0).forget(Range::database(tag_of(0).database)); },
                [&] { static_cast<void>(world.client(1).view(tag_of(misplaced), view)); }});
    EXPECT_TRUE(forgotten == Status::page_pinned || world.stats().dirty == 0);
    moves += world.pool().counters().moves;
  });
  EXPECT_GT(moves, 0U);
}

// The hint names another block, as a wrong one nearly always does.
TEST(PoolViewsModel, AWrongHintFailsNoDrop) {
  search_cold_and_hot([](std::uint32_t hot_after) {
    World world(2, hot_after);
    for (const std::uint32_t block : {0U, 1U, 1U}) {
      world.read(0, block);
    }
    world.pool().hints.mend(Position(tag_of(0)), world.buffer_of(1), 0);
    const LockMode mode = choose_lock();
    model::run({[&] { EXPECT_EQ(world.use(0, 0, mode), Status::ok); },
                [&] { EXPECT_EQ(world.client(1).drop(Range::blocks(tag_of(1))), Status::ok); }});
  });
}

// The hint names the same block of another relation. The get may stray onto that page, whose writer
// must then be woken.
TEST(PoolViewsModel, AWrongHintHarmsNeitherPage) {
  search_cold_and_hot([](std::uint32_t hot_after) {
    constexpr Tag kWanted{1, 2, 4, 0, 0};
    World world(2, hot_after);
    const LockMode mode = choose_lock();
    BufferId buffer = BUFMAP_NONE;
    const auto get = [&] {
      bufmap_page pin{};
      ASSERT_EQ(world.client(0).get(kWanted, mode, pin), Status::ok);
      EXPECT_EQ(world.client(0).tag(pin), kWanted);
      buffer = pin.buffer;
      world.client(0).release(pin);
    };
    get();
    world.read(0, 0);
    world.read(0, 0);
    world.pool().hints.mend(Position(kWanted), world.buffer_of(0), 0);
    model::run({get, [&] { world.write(1, 0); }});
    BufferId hint = BUFMAP_NONE;
    EXPECT_TRUE(world.pool().hints.find(Position(kWanted), hint));
    EXPECT_EQ(hint, buffer);
    world.expect_nothing_lost();
  });
}

// The hint is right when it is read. The buffer then gets another page, in the same state.
TEST(PoolViewsModel, AStaleHintLeadsNoGetToTheBuffersNextPage) {
  search_cold_and_hot([](std::uint32_t hot_after) {
    World world(1, hot_after);
    world.read(0, 0);
    world.read(0, 0);
    const bool writes = model::choose(2) == 1;
    model::run({[&] { writes ? world.write(0, 0) : world.read(0, 0); },
                [&] { world.read(1, 1), world.read(1, 1); }});
    world.expect_nothing_lost();
  });
}

// One of the things that a client can do to a block.
void do_any(World& world, unsigned index, std::uint32_t block, unsigned what) {
  detail::PoolClient& client = world.client(index);
  bufmap_page pin{};
  if (what < 2) {
    return world.read(index, block, what == 1);
  }
  if (what < 4) {
    return what == 2 ? world.write(index, block)
                     : static_cast<void>(world.use(index, block, LockMode::exclusive, true));
  }
  if (what == 4) {
    return view_and_lock(world, block, LockMode::exclusive, index);
  }
  if (what == 5) {
    const bool reads = client.get(tag_of(block), LockMode::shared, pin) == Status::ok;
    const std::uint32_t earlier = reads ? world.latest.at(block) : 0;
    client.release(pin);
    EXPECT_EQ(client.flush(), Status::ok);
    EXPECT_GE(world.disk.values.at(block), earlier);
  } else if (client.get(tag_of(block), what == 6 ? LockMode::shared : LockMode::none, pin) ==
                 Status::ok &&
             (what == 6 ? client.try_upgrade(pin)
                        : client.lock_for_cleanup(pin, detail::kNever) == Status::ok)) {
    world.change(index, pin);
    client.downgrade(pin);
    world.check(pin);
  }
  client.release(pin);
}

// For what the scenarios above and in pool_locks_test.cpp leave out by having one subject each.
TEST(PoolViewsModel, ThreeClientsThatDoAnythingLoseNoWriteAndNoWakeUp) {
  model::check(model::seeded(4000).without_timeouts(), [] {
    World world(1 + model::choose(4), model::choose(2) == 0 ? kCold : kHotAtOnce, 3, true);
    for (std::uint32_t block = model::choose(4); block-- > 0;) {
      world.read(0, block);
    }
    const auto act = [&](unsigned index) {
      for (int i = 0; i < 3; ++i) {
        const std::uint32_t block = model::choose(2) == 0 ? 0 : model::choose(3);
        do_any(world, index, block, model::choose(8));
      }
    };
    model::run({[&] { act(0); }, [&] { act(1); }, [&] { act(2); }});
    world.expect_nothing_lost();
  });
}

}  // namespace
}  // namespace bufmap::test::pool_model
