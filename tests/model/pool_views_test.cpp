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

// The first client reads a page in place. It then turns its view into a lock, or for LockMode::none
// only checks it.
void view_and_lock(World& world, std::uint32_t block, LockMode mode) {
  detail::PoolClient& client = world.client(0);
  bufmap_page_view view{};
  if (client.view(tag_of(block), view) != Status::ok) {
    return;
  }
  const Contents seen = *reinterpret_cast<const Contents*>(world.pool().page(view.buffer));
  if (mode == LockMode::none) {
    model::require(
        seen.block == block || !is_current(client.locator().label(view.buffer), view.version),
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
    world.change(0, pin);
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

// The get may stray onto the other page, whose writer must then be woken.
TEST(PoolViewsModel, AWrongHintHarmsNeitherPage) {
  search_cold_and_hot([](std::uint32_t hot_after) {
    World world(2, hot_after);
    for (const std::uint32_t block : {0U, 0U, 1U}) {
      world.read(0, block);
    }
    world.pool().hints.mend(Position(tag_of(1)), world.buffer_of(0), 0);
    const LockMode mode = choose_lock();
    model::run({[&] { EXPECT_EQ(world.use(0, 1, mode), Status::ok); }, [&] { world.write(1, 0); }});
    BufferId hint = BUFMAP_NONE;
    EXPECT_TRUE(world.pool().hints.find(Position(tag_of(1)), hint));
    EXPECT_EQ(hint, world.buffer_of(1));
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

}  // namespace
}  // namespace bufmap::test::pool_model
