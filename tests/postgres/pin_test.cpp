// The unlocked pin of each version, with each race that its argument names played out in turn.
#include "postgres/fake_bufmgr.hpp"

namespace fake_bufmgr {
namespace {

class UnlockedPin : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    world = {};
    world.major = GetParam();
    world.room_for_a_pin = world.major >= 17;  // Only then has BufferAlloc reserved an entry.
  }

  static BufferDesc* pin(BufferAccessStrategy strategy = nullptr) {
    return pin_in_version(world.major, &kWanted, strategy);
  }

  static void expect_pinned(uint64 state, BufferAccessStrategy strategy = nullptr) {
    ASSERT_EQ(pin(strategy), &world.desc);
    EXPECT_EQ(world.desc.state, state);
    EXPECT_EQ(world.own_pins.value().refcount, 1);
    EXPECT_EQ(world.pins_remembered, 1);
    EXPECT_EQ(world.wrong_guesses, 0);
  }

  // The exact lookup comes next, and must find things as if we had never been there.
  static void expect_refused(uint64 state, int stray_pins = 0) {
    EXPECT_EQ(pin(), nullptr);
    EXPECT_EQ(std::exchange(world.wrong_guesses, 0), world.guess >= 0 ? 1 : 0);
    EXPECT_EQ(world.desc.state, state);
    EXPECT_EQ(world.swaps, stray_pins);
    EXPECT_EQ(world.unpins, stray_pins);
    EXPECT_EQ(world.pins_remembered, 0);
    EXPECT_TRUE(world.room_for_a_pin || world.major < 17);
  }
};

INSTANTIATE_TEST_SUITE_P(, UnlockedPin, testing::Values(15, 16, 17, 19),
                         testing::PrintToStringParamName());

TEST_P(UnlockedPin, PinsAndCountsAUse) {
  world.desc = {kWanted, valid(3, 4)};
  expect_pinned(valid(4, 5));
  EXPECT_EQ(world.swaps, 1);
}

TEST_P(UnlockedPin, KeepsUsageWithinItsLimitWhenOthersRaiseIt) {
  world.desc = {kWanted, valid(0, 4)};
  world.before_swap = [] { world.desc.state = valid(1, 5); };
  expect_pinned(valid(2, 5));
}

TEST_P(UnlockedPin, AStrategyRaisesUsageOnlyFromZero) {
  world.desc = {kWanted, valid(0, 0)};
  expect_pinned(valid(1, 1), "ring");
  SetUp();
  world.desc = {kWanted, valid(0, 1)};
  expect_pinned(valid(1, 1), "ring");
}

TEST_P(UnlockedPin, LeavesAMissToTheExactLookup) {
  for (const int guess : {-1, -2}) {  // A process that has not attached yet gets an error.
    world.guess = guess;
    expect_refused(0);
  }
}

TEST_P(UnlockedPin, DoesNotTouchABufferThatHoldsAnotherPage) {
  world.desc = {kOther, valid(0, 1)};
  expect_refused(valid(0, 1));
}

TEST_P(UnlockedPin, DoesNotTouchAPageThatIsBeingRead) {
  world.desc = {kWanted, BUF_REFCOUNT_ONE};
  expect_refused(BUF_REFCOUNT_ONE);
}

TEST_P(UnlockedPin, DoesNotTouchAVictimClaimedJustBeforeTheSwap) {
  world.desc = {kWanted, valid(1, 0)};
  world.before_swap = [] { world.desc = {kCleared, BUF_REFCOUNT_ONE}; };
  expect_refused(BUF_REFCOUNT_ONE);
}

// 15 maps the new tag to its victim while that still holds the old page, and then renames it.
TEST_P(UnlockedPin, DoesNotTouchAVictimThatIsBeingRenamedToOurPage) {
  world.desc = {kOther, valid(1, 0)};
  expect_refused(valid(1, 0));
  world.desc = {kWanted, valid(1, 0) | BM_LOCKED};
  world.while_header_locked = [] { world.desc.state = BUF_REFCOUNT_ONE; };
  expect_refused(BUF_REFCOUNT_ONE);
}

TEST_P(UnlockedPin, DoesNotTouchABufferInvalidatedUnderTheHeaderLock) {
  world.desc = {kWanted, valid(0, 2) | BM_LOCKED};
  world.while_header_locked = [] { world.desc = {kCleared, 0}; };
  expect_refused(0);
}

TEST_P(UnlockedPin, ComparesTheTagAgainAfterAFailedSwap) {
  world.desc = {kWanted, valid(0, 0)};
  world.before_swap = [] { world.desc = {kOther, valid(1, 1)}; };
  expect_refused(valid(1, 1));
}

TEST_P(UnlockedPin, DropsAStrayPin) {
  world.desc = {kWanted, valid(0, 1)};
  world.before_swap = [] { world.desc.tag = kOther; };  // Evicted, and filled to the same state.
  expect_refused(valid(0, 2), 1);
  EXPECT_FALSE(world.own_pins);
}

// The handler of 15 and 16 cancels a standby's query if it finds a private entry for the buffer.
TEST_P(UnlockedPin, ARecoveryConflictDoesNotSeeAStrayPin) {
  static volatile std::sig_atomic_t signals, conflicts;
  signals = 0;
  conflicts = 0;
  const auto before = std::signal(SIGUSR1, [](int) {
    signals = signals + 1;
    conflicts = conflicts + (world.own_pins ? 1 : 0);
  });
  world.desc = {kWanted, valid(0, 1)};
  world.before_swap = [] { world.desc.tag = kOther; };
  world.after_new_entry = [] { ASSERT_EQ(std::raise(SIGUSR1), 0); };
  expect_refused(valid(0, 2), 1);
  EXPECT_EQ(signals, 1);
  EXPECT_EQ(conflicts, 0);

  world.desc = {kWanted, valid(0, 1)};
  expect_pinned(valid(1, 2));
  EXPECT_EQ(conflicts, 1) << "a true pin must still be seen";
  EXPECT_NE(std::signal(SIGUSR1, before), SIG_ERR);
}

TEST_P(UnlockedPin, WaitsOutAHeaderLock) {
  world.desc = {kWanted, valid(0, 1)};
  world.before_swap = [] { world.desc.state |= BM_LOCKED; };
  expect_pinned(valid(1, 2));
  EXPECT_EQ(world.header_waits, 1);
}

TEST_P(UnlockedPin, KeepsWhatOthersAddToTheState) {
  const uint64 added = BUF_REFCOUNT_ONE + (world.major >= 19 ? kContentLock : 0);
  world.desc = {kWanted, valid(0, 5)};
  world.before_swap = [added] { world.desc.state += added; };
  expect_pinned(valid(1, 5) + added);
}

TEST_P(UnlockedPin, ABufferWithNoPinNeedsNoSearchForOurs) {
  world.desc = {kWanted, valid(0, 1)};
  expect_pinned(valid(1, 2));
  EXPECT_EQ(world.searches, 0);
}

TEST_P(UnlockedPin, ARepeatedPinStaysPrivate) {
  world.desc = {kWanted, valid(1, 1)};
  world.own_pins = {1};
  EXPECT_EQ(pin(), &world.desc);
  EXPECT_EQ(world.own_pins->refcount, 2);
  EXPECT_EQ(world.desc.state, valid(1, 1));
}

TEST_P(UnlockedPin, OurOwnPinOnAnotherOrUnreadPageIsNoHit) {
  for (const BufferDesc desc : {BufferDesc{kOther, valid(1, 1)}, {kWanted, BUF_REFCOUNT_ONE}}) {
    world.desc = desc;
    world.own_pins = {1};
    expect_refused(desc.state);
    EXPECT_EQ(world.own_pins->refcount, 1);
  }
}

}  // namespace
}  // namespace fake_bufmgr
