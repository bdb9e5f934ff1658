// The places of a pool's pins, and those who wait for their holders: writers, cleanup locks and
// evictors. No deadline passes here, so a lost wake-up is a deadlock.
#include <vector>

#include "model/pool_world.hpp"

namespace bufmap::test::pool_model {
namespace {

using detail::pool::Descriptor;
using detail::pool::kPinBit;
using detail::pool::kReadBit;
using detail::pool::kSeats;
using detail::pool::kSlots;
using detail::pool::OverflowPins;

enum class Where : unsigned { seat, slot, overflow };

Where choose_place() { return Where{model::choose(3)}; }

// Unlocked pins of block 0 that leave the first client's next pin only that place.
class Fillers {
 public:
  Fillers(World& world, Where next) : world_(world) {
    // The seats' pins have their names in slots too.
    pins_.resize(next == Where::seat ? 0 : next == Where::slot ? kSeats : kSlots);
    for (bufmap_page& pin : pins_) {
      pin = world.get(0, 0, LockMode::none);
    }
  }
  void release() {
    for (bufmap_page& pin : pins_) {
      world_.client(0).release(pin);
    }
  }

 private:
  World& world_;
  std::vector<bufmap_page> pins_;
};

// The first client's only pin.
bufmap_page pin_in(World& world, Where place, LockMode mode) {
  Fillers fillers(world, place);
  const bufmap_page pin = world.get(0, 0, mode);
  fillers.release();
  const Descriptor& held = world.pool().descriptor(pin.buffer);
  const Where found = world.pool().overflow.pins(0) != 0 ? Where::overflow
                      : held.is_held()                   ? Where::seat
                                                         : Where::slot;
  model::require(found == place, "the pin is not in the place that the test is for");
  return pin;
}

TEST(PoolLocksModel, AWriterOutwaitsAReaderInEachPlace) {
  search([] {
    World world(1, kCold);
    bufmap_page pin = pin_in(world, choose_place(), LockMode::shared);
    const bool keeps_pin = model::choose(2) == 1;
    const auto leave = [&] {
      world.check(pin);
      keeps_pin ? world.client(0).unlock(pin) : world.client(0).release(pin);
    };
    model::run({leave, [&] { world.write(1, 0); }});
    world.client(0).release(pin);
    world.expect_nothing_lost();
  });
}

// Such a reader's slot is the usual one, which it leaves without a look at the descriptor.
TEST(PoolLocksModel, AHotPagesReaderWakesTheWriterThatMarkedItsSlot) {
  search(
      [] {
        World world(1, kHotAtOnce);
        world.heat(0);
        bufmap_page pin = world.get(0, 0, LockMode::shared);
        model::run(
            {[&] { world.check(pin), world.client(0).release(pin); }, [&] { world.write(1, 0); }});
        world.expect_nothing_lost();
      },
      2);
}

TEST(PoolLocksModel, AReaderThatFindsNoSeatStillExcludesWriters) {
  search([] {
    World world(1, kCold);
    Fillers fillers(world, model::choose(2) == 0 ? Where::slot : Where::overflow);
    // A client that has a listed pin, and no free slot, takes the next by another path.
    bufmap_page listed = model::choose(2) == 1 ? world.get(0, 0, LockMode::none) : bufmap_page{};
    if (model::choose(2) == 1) {  // Then the reader is already in the filter, and sets nothing.
      world.read(0, 0);
    }
    const bool pin_first = model::choose(2) == 1;
    model::run({[&] { world.read(0, 0, pin_first); }, [&] { world.write(1, 0); }});
    world.client(0).release(listed);
    fillers.release();
    world.expect_nothing_lost();
  });
}

TEST(PoolLocksModel, AWriterThatGivesUpHidesNoReaderFromTheNext) {
  search([] {
    World world(1, kCold);
    Fillers fillers(world, model::choose(2) == 0 ? Where::slot : Where::overflow);
    bufmap_page pin = world.get(1, 0, LockMode::none);
    const auto write = [&] {
      if (world.client(1).lock(pin, LockMode::exclusive, detail::kAtOnce) != Status::ok) {
        EXPECT_EQ(world.client(1).lock(pin, LockMode::exclusive), Status::ok);
      }
      world.change(1, pin);
      world.client(1).release(pin);
    };
    model::run({[&] { world.read(0, 0); }, write});
    fillers.release();
    world.expect_nothing_lost();
  });
}

TEST(PoolLocksModel, SharedLocksThatShareABitExcludeAWriterUntilTheLastLeaves) {
  search([] {
    World world(1, kCold);
    Fillers fillers(world, Where::overflow);
    bufmap_page first = world.get(0, 0, LockMode::shared);
    bufmap_page second = world.get(0, 0, LockMode::none);
    const auto hand_on = [&] {
      const bool shares =
          world.client(0).lock(second, LockMode::shared, detail::kAtOnce) == Status::ok;
      world.client(0).release(first);
      if (shares) {
        world.check(second);
      }
      world.client(0).release(second);
    };
    model::run({hand_on, [&] { world.write(1, 0); }});
    fillers.release();
    world.expect_nothing_lost();
  });
}

// With no slot free, the pin is in the overflow from the start, so the downgrade cannot fail.
TEST(PoolLocksModel, AListedWritersDowngradeKeepsOutWritersAndEvictors) {
  search([] {
    World world(1, kCold);
    Fillers fillers(world, Where::overflow);
    bufmap_page pin = world.get(0, 0, LockMode::exclusive);
    fillers.release();
    const std::uint32_t written = model::choose(2);
    const auto downgrade = [&] {
      world.change(0, pin);
      world.client(0).downgrade(pin);
      world.check(pin);
      world.client(0).release(pin);
    };
    model::run({downgrade, [&] { world.write(1, written); }});
    world.expect_nothing_lost();
  });
}

// The last client stands for one that died with block 0's shared lock.
TEST(PoolLocksModel, ARecoveryWakesTheWriterAndSparesALiveReaderInTheOverflow) {
  search([] {
    constexpr std::uint32_t kDead = 2;
    World world(1, kCold, 3);
    bufmap_page pin = pin_in(world, Where::overflow, LockMode::shared);
    OverflowPins::Hint hint = 0;
    ASSERT_EQ(OverflowPins(world.pool().overflow, kDead).add(0, kPinBit | kReadBit, hint),
              Status::ok);
    world.pool().descriptor(0).set(detail::pool::Signature(kDead).reader);
    model::run({[&] { world.check(pin), world.client(0).release(pin); }, [&] { world.write(1, 0); },
                [&] { detail::pool::Repair(world.pool(), kDead).release_pins(); }});
    world.expect_nothing_lost();
  });
}

TEST(PoolLocksModel, APinThatIsListedIsNeverOnAnotherPageOrBesideAWriter) {
  search([] {
    World world(2, kCold);
    std::vector<bufmap_page> others(kSlots + 1);
    const unsigned seated = model::choose(2) * kSeats;  // Then the pin is in the overflow.
    for (std::size_t i = 0; i < others.size(); ++i) {
      others[i] = world.get(0, i < seated ? 0 : 2, LockMode::none);
    }
    world.read(0, 0);
    const bool pin_first = model::choose(2) == 1;
    const std::uint32_t written = model::choose(2);
    model::run({[&] { world.read(0, 0, pin_first); }, [&] { world.write(1, written); }});
    for (bufmap_page& other : others) {
      world.client(0).release(other);
    }
    world.expect_nothing_lost();
  });
}

TEST(PoolLocksModel, ADowngradeInEachPlaceKeepsTheNextWriterOut) {
  search([] {
    World world(1, kCold);
    bufmap_page pin = pin_in(world, choose_place(), LockMode::shared);
    ASSERT_TRUE(world.client(0).try_upgrade(pin));
    const auto downgrade = [&] {
      world.change(0, pin);
      world.client(0).downgrade(pin);
      world.check(pin);
      world.client(0).release(pin);
    };
    model::run({downgrade, [&] { world.write(1, 0); }});
    world.expect_nothing_lost();
  });
}

TEST(PoolLocksModel, ACleanupLockOutwaitsAPinInEachPlace) {
  search([] {
    World world(1, kCold);
    bufmap_page pin = pin_in(world, choose_place(), LockMode::none);
    model::run(
        {[&] { world.check(pin), world.client(0).release(pin); }, [&] { world.clean_up(1, 0); }});
    world.expect_nothing_lost();
  });
}

// A writer changes its place with no fence, and so may erase the waiter's mark.
TEST(PoolLocksModel, ACleanupLockOutwaitsAPinThatWritesInEachPlace) {
  search([] {
    World world(1, kCold);
    bufmap_page pin = pin_in(world, choose_place(), LockMode::none);
    const bool unlocks = model::choose(2) == 1;
    const auto write = [&] {
      EXPECT_EQ(world.client(0).lock(pin, LockMode::exclusive), Status::ok);
      world.change(0, pin);
      if (unlocks) {
        world.client(0).unlock(pin);
      }
      world.client(0).release(pin);
    };
    model::run({write, [&] { world.clean_up(1, 0); }});
    world.expect_nothing_lost();
  });
}

// As when a scan hands a tuple on: the page is pinned throughout, though by neither pin alone.
TEST(PoolLocksModel, ACleanupLockOutwaitsPinsThatOverlap) {
  search(
      [] {
        World world(1, kCold);
        bufmap_page first = pin_in(world, choose_place(), LockMode::none);
        const auto hand_on = [&] {
          bufmap_page second = world.get(0, 0, LockMode::none);
          world.client(0).release(first);
          world.check(second);
          world.client(0).release(second);
        };
        model::run({hand_on, [&] { world.clean_up(1, 0); }});
        world.expect_nothing_lost();
      },
      2);
}

// The evictor may close the buffer before it finds the pin, or the hint that the holder has left.
TEST(PoolLocksModel, AnEvictorReopensForAPinInEachPlaceOrAHint) {
  search([] {
    World world(1, kCold);
    bufmap_page pin = pin_in(world, choose_place(), LockMode::shared);
    const unsigned act = model::choose(3);
    const auto hold = [&] {
      world.check(pin);
      if (act == 1) {
        world.latest[0] = ++static_cast<Contents*>(pin.data)->value;  // A hint may race.
        world.client(0).mark_dirty(pin);
      } else if (act == 2) {
        world.client(0).unlock(pin);
        EXPECT_EQ(world.client(0).lock(pin, LockMode::exclusive), Status::ok);
        world.change(0, pin);
      }
      world.client(0).release(pin);
    };
    model::run({hold, [&] { world.read(1, 1); }});
    world.expect_nothing_lost();
  });
}

TEST(PoolLocksModel, AnEvictorThatLooksForPinsFailsNoTryOfTheOnlyHolder) {
  search([] {
    World world(1, kCold);
    bufmap_page pin = pin_in(world, choose_place(), LockMode::shared);
    const auto upgrade = [&] {
      ASSERT_TRUE(world.client(0).try_upgrade(pin));
      world.change(0, pin);
      world.client(0).release(pin);
    };
    model::run({upgrade, [&] { world.read(1, 1); }});
    world.expect_nothing_lost();
  });
}

// The holder takes the lock of a buffer that is closed, and may give up its pin ahead of that lock.
TEST(PoolLocksModel, ADropOverlooksNoLockThatWasTakenAfterItsClose) {
  search(
      [] {
        World world(1, kCold);
        bufmap_page pin = pin_in(world, choose_place(), LockMode::none);
        const auto lock = [&] {
          EXPECT_EQ(world.client(0).lock(pin, LockMode::exclusive), Status::ok);
          world.client(0).release(pin);
        };
        model::run(
            {lock, [&] { static_cast<void>(world.client(1).drop(Range::blocks(tag_of(0)))); }});
        EXPECT_EQ(world.pool().descriptor(0).state() & detail::pool::kExclusion, 0U);
      },
      2);
}

}  // namespace
}  // namespace bufmap::test::pool_model
