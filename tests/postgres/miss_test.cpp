// A miss with no partition lock, with each state of an entry played out in turn. The stand-in fails
// any test that uses the table, or might raise an error, under a header lock.
#include "postgres/fake_bufmgr.hpp"

namespace fake_bufmgr {
namespace {

constexpr int kVictim = 3;

class UnlockedMiss : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    world = {};
    world.major = GetParam();
  }
  void TearDown() override { EXPECT_FALSE(world.holds_header_lock); }

  static int look_up(BufferAccessStrategy strategy = nullptr) {
    BufferTag tag = kWanted;
    return lookup_and_pin_in_version(world.major, &tag, strategy);
  }

  static int insert() {
    BufferTag tag = kWanted;
    return insert_or_pin_in_version(world.major, &tag, kVictim);
  }

  static void expect_pinned(uint64 state, int own_pins = 1) {
    EXPECT_EQ(world.desc.state, state);
    EXPECT_EQ(world.own_pins.value().refcount, own_pins);
    EXPECT_EQ(world.pins_remembered, 1);
    EXPECT_TRUE(world.owner_enlarged);
  }
};

INSTANTIATE_TEST_SUITE_P(, UnlockedMiss, testing::Values(16, 17, 19),
                         testing::PrintToStringParamName());

TEST_P(UnlockedMiss, MapsAnAbsentPageAndTouchesNoBuffer) {
  world.entry = -1;
  EXPECT_EQ(look_up(), -1);
  EXPECT_EQ(insert(), -1);
  EXPECT_EQ(world.entry, kVictim);
  EXPECT_EQ(world.swaps, 0);
}

TEST_P(UnlockedMiss, PinsAPageThatIsBeingRead) {
  world.desc = {kWanted, BUF_REFCOUNT_ONE};
  EXPECT_EQ(look_up(), kBufferId);
  expect_pinned(valid(2, 1) - BM_VALID);
  EXPECT_FALSE(is_valid_in_version(world.major, &world.desc));
}

TEST_P(UnlockedMiss, ARingRaisesUsageOnlyFromZero) {
  world.desc = {kWanted, valid(0, 1)};
  EXPECT_EQ(look_up("ring"), kBufferId);
  expect_pinned(valid(1, 1));
  EXPECT_TRUE(is_valid_in_version(world.major, &world.desc));
}

TEST_P(UnlockedMiss, ALostInsertWaitsForTheWinnerToTagItsBuffer) {
  world.desc = {kCleared, BUF_REFCOUNT_ONE};
  world.while_asleep = [] {
    EXPECT_EQ(world.desc.state, BUF_REFCOUNT_ONE);
    world.desc.tag = world.sleeps < 5000 ? kCleared : kWanted;  // A spinlock would have given up.
  };
  EXPECT_EQ(insert(), kBufferId);
  expect_pinned(valid(2, 1) - BM_VALID);
  EXPECT_GT(world.spins, 0);
  EXPECT_EQ(world.wait_event, 0);
}

TEST_P(UnlockedMiss, AnInsertOutlastsALeavingEntryWhoseBufferHasANewPage) {
  world.desc = {kOther, valid(0, 1)};
  world.while_asleep = [] { world.entry = -1; };
  EXPECT_EQ(insert(), -1);
  EXPECT_EQ(world.entry, kVictim);
  EXPECT_EQ(world.desc.state, valid(0, 1));
  EXPECT_FALSE(world.own_pins);
}

TEST_P(UnlockedMiss, ALeavingEntryMayNameOurOwnVictim) {
  world.desc = {kCleared, BUF_REFCOUNT_ONE};
  world.own_pins = {1};
  world.while_asleep = [] { world.entry = -1; };
  EXPECT_EQ(insert(), -1);
  EXPECT_EQ(world.own_pins->refcount, 1);
}

TEST_P(UnlockedMiss, ARepeatedPinStaysPrivate) {
  world.desc = {kWanted, BUF_REFCOUNT_ONE};
  world.own_pins = {1};
  EXPECT_EQ(look_up(), kBufferId);
  expect_pinned(BUF_REFCOUNT_ONE, 2);
}

TEST_P(UnlockedMiss, KeepsAnUnpinMadeUnderTheHeaderLock) {
  world.desc = {kWanted, valid(2, 5)};
  world.before_swap = [] { world.desc.state -= BUF_REFCOUNT_ONE; };  // Only 19 does this.
  EXPECT_EQ(look_up(), kBufferId);
  expect_pinned(valid(2, 5));
}

}  // namespace
}  // namespace fake_bufmgr
