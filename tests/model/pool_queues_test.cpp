// The queues of those who sleep on a pool's locks. No deadline passes here, so a lost wake-up is a
// deadlock.
#include "model/pool_world.hpp"

namespace bufmap::test::pool_model {
namespace {

using detail::pool::Descriptor;

// The checker takes pauses in a row for one, so each follows a load.
void let_others_run() {
  const detail::Atomic<std::uint32_t> idle{0};
  for (int i = 0; i < 6 && idle.load(detail::relaxed) == 0; ++i) {
    detail::os::pause();
  }
}

TEST(PoolQueuesModel, EachWriterThatIsWokenHandsTheQueueOn) {
  search([] {
    World world(1, kCold, 3);
    bufmap_page pin = world.get(0, 0, LockMode::exclusive);
    const LockMode third = model::choose(2) == 0 ? LockMode::exclusive : LockMode::shared;
    model::run({[&] { world.write(1, 0); }, [&] { EXPECT_EQ(world.use(2, 0, third), Status::ok); },
                [&] { world.change(0, pin), world.client(0).release(pin); }});
    EXPECT_EQ(world.latest[0], third == LockMode::exclusive ? 3U : 2U);
    world.expect_nothing_lost();
  });
}

// A release wakes two of the three, who may find the lock taken again, and get it as they spin.
TEST(PoolQueuesModel, EachReaderThatIsWokenHandsTheQueueOn) {
  const auto scenario = [] {
    World world(1, kCold, 4);
    bufmap_page pin = world.get(0, 0, LockMode::exclusive);
    const auto read = [&](unsigned index) {
      EXPECT_EQ(world.use(index, 0, LockMode::shared), Status::ok);
    };
    const auto write = [&] {
      world.change(0, pin);
      world.client(0).release(pin);
      if (model::choose(2) == 1) {
        pin = world.get(0, 0, LockMode::exclusive);
        detail::os::pause();
        world.client(0).release(pin);
      }
    };
    model::run({[&] { read(1); }, [&] { read(2); }, [&] { read(3); }, write});
    world.expect_nothing_lost();
  };
  model::check(model::bounded(0, 1).without_timeouts().reduced(), scenario);
  model::check(model::seeded(3000).without_timeouts(), scenario);
}

// The holder of the buffer's next page may be waiting for them, as this one does.
TEST(PoolQueuesModel, NoWriterStaysQueuedBehindAnotherPage) {
  const auto scenario = [] {
    World world(2, kCold, 3);  // A miss that found no buffer would wake them by its reservation.
    bufmap_page pin = world.get(0, 0, LockMode::exclusive);
    bufmap_page other = world.get(0, 2, LockMode::none);
    detail::Atomic<std::uint32_t> finished{0};
    const auto write = [&](unsigned index) {
      world.write(index, 0);
      finished.fetch_add(1, detail::relaxed);
      detail::os::futex_wake(&finished, 1, detail::kAnyWaiter);
    };
    const auto replace = [&] {
      world.client(0).release(pin);
      static_cast<void>(world.client(0).get(tag_of(1), LockMode::exclusive, pin));
      world.client(0).release(other);
      for (std::uint32_t seen = 0; (seen = finished.load(detail::relaxed)) != 2;) {
        detail::sleep_on(&finished, seen, detail::kNever);
      }
      world.client(0).release(pin);
    };
    model::run({[&] { write(1); }, [&] { write(2); }, replace});
    world.expect_nothing_lost();
  };
  model::check(model::bounded(0, 1).without_timeouts().reduced(), scenario);
  model::check(model::seeded(3000).without_timeouts(), scenario);
}

// The holder lets the waiter fall asleep each time, and then releases the lock and takes it again.
// Before that, `meanwhile` is given the third client's pin of the page.
unsigned count_overtakes(void (*meanwhile)(World&, bufmap_page&)) {
  unsigned most_overtakes = 0;
  model::check(model::bounded(0, 0).without_timeouts(), [&] {
    World world(1, kCold, 3);
    bufmap_page third = world.get(2, 0, LockMode::none);
    bufmap_page pin = world.get(0, 0, LockMode::exclusive);
    const Descriptor& descriptor = world.pool().descriptor(pin.buffer);
    const LockMode mode = model::choose(2) == 0 ? LockMode::exclusive : LockMode::shared;
    bool is_served = false;
    const auto wait = [&] {
      bufmap_page awaited = world.get(1, 0, mode);
      is_served = true;
      world.client(1).release(awaited);
    };
    const auto overtake = [&] {
      unsigned overtakes = 0;
      while (!is_served) {
        model::require(overtakes <= 16, "a waiter starves");
        most_overtakes = std::max(most_overtakes, overtakes++);
        while ((descriptor.state() & (detail::pool::kSleepers | detail::pool::kQueues)) == 0) {
          detail::os::pause();
        }
        meanwhile(world, third);
        world.client(0).release(pin);
        pin = world.get(0, 0, LockMode::exclusive);
      }
      world.client(0).release(pin);
    };
    model::run({wait, overtake});
    world.client(2).release(third);
    EXPECT_EQ(descriptor.state() & detail::pool::kStarving, 0U);
  });
  return most_overtakes;
}

TEST(PoolQueuesModel, AWaiterIsOvertakenOnlySixteenTimes) {
  EXPECT_EQ(count_overtakes([](World&, bufmap_page&) {}), 16U);
}

TEST(PoolQueuesModel, WaitersThatGiveUpLetNoOtherStarve) {
  const auto give_up = [](World& world, bufmap_page& pin) {
    let_others_run();
    const detail::Instant soon = detail::os::now() + detail::Instant{1};
    EXPECT_EQ(world.client(2).lock(pin, LockMode::exclusive, soon), Status::timed_out);
    let_others_run();
  };
  EXPECT_LE(count_overtakes(give_up), 16U);
}

TEST(PoolQueuesModel, ASignedLockExcludesAndWakesEveryWaiter) {
  search(
      [] {
        detail::pool::SignedLock lock{};
        model::Plain<int> count;
        const auto add = [&](std::uint32_t slot) {
          const detail::pool::Signature self(slot);
          EXPECT_TRUE(lock.lock(self, detail::kNever));
          EXPECT_TRUE(lock.is_held_by(self));
          count.write(count.read() + 1);
          lock.unlock();
        };
        model::run({[&] { add(0); }, [&] { add(1); }, [&] { add(2); }});
        EXPECT_EQ(count.read(), 3);
      },
      2);
}

}  // namespace
}  // namespace bufmap::test::pool_model
