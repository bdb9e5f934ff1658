#include <bufmap/procarray.hpp>
#include <bufmap/subtrans.hpp>

#include "slru/fixture.hpp"

namespace bufmap::test {
namespace {

class Subtrans : public testing::Test {
 protected:
  static constexpr Xid kWrap = Xid{1} << 32;

  TempDirectory directory_;
  Placed<SubtransMap> map_{{directory_.c_str(), 8}};
  SubtransMap::Client client_ = *map_->attach();
};

TEST_F(Subtrans, FollowsAChainThroughFilesAndAcrossAnEpoch) {
  constexpr Xid kStep = 2001, kTop = kWrap - 20 * kStep - 5, kLeaf = kTop + 40 * kStep;
  for (Xid xid = kTop + kStep; xid <= kLeaf; xid += kStep) {
    EXPECT_EQ(client_.set_parent(xid, xid - kStep), Status::ok);
  }
  EXPECT_EQ(*client_.parent(kLeaf), kLeaf - kStep);
  EXPECT_EQ(*client_.parent(kTop), kNoXid);
  EXPECT_EQ(*client_.parent(kLeaf + kWrap), kNoXid);
  EXPECT_EQ(*client_.topmost(kLeaf, kFirstXid), kTop);
  EXPECT_EQ(*client_.topmost(kLeaf, kLeaf - kStep), kLeaf - 2 * kStep);

  EXPECT_EQ(client_.truncate(kWrap + 5), Status::ok);
  EXPECT_EQ(*client_.topmost(kLeaf, kWrap + 5), kWrap - 5);
  EXPECT_EQ(client_.topmost(kLeaf, kFirstXid).status(), Status::bad_xid);
}

TEST_F(Subtrans, ALookupOnTheNewestPageWritesNothingShared) {
  for (Xid top = kFirstXid; top < 30'000; top += 1000) {
    EXPECT_EQ(client_.set_parent(top + 1, top), Status::ok);
    without_writing(map_.memory(), [&] { EXPECT_EQ(*client_.topmost(top + 1, kFirstXid), top); });
  }
}

TEST_F(Subtrans, AnArrayThatWouldAssignItsXidsAgainIsRefused) {
  const auto join_from = [&](Xid first) {
    return Placed<ProcArray>({.max_clients = 1, .first_xid = first})->join(&*map_).status();
  };
  constexpr Xid kChild = 100'000;
  ASSERT_EQ(client_.set_parent(kChild, 5), Status::ok);
  for (const bool spilled : {false, true}) {
    for (Xid xid = kFirstXid; spilled && xid < Xid{9} * 2048; xid += 2048) {
      ASSERT_EQ(*client_.parent(xid), kNoXid);
    }
    EXPECT_EQ(join_from(6), Status::stale);
    EXPECT_EQ(join_from(kChild), Status::stale);
    EXPECT_EQ(join_from(kChild + 1), Status::ok);
  }
  ASSERT_EQ(client_.truncate(10 * kChild), Status::ok);
  EXPECT_EQ(join_from(2 * kChild), Status::stale);
}

TEST_F(Subtrans, RefusesWhatCannotBeAParent) {
  for (const Status status :
       {client_.set_parent(5, 5), client_.set_parent(5, 6), client_.set_parent(5, 2),
        client_.set_parent(kWrap + 1, 5), client_.set_parent(kWrap + 5, 5),
        client_.parent(kNoXid).status(), client_.topmost(kWrap, 5).status()}) {
    EXPECT_EQ(status, Status::bad_xid);
  }
}

TEST_F(Subtrans, OpensOnlyItsOwnKind) {
  EXPECT_EQ(SubtransMap::open(map_.memory())->config().buffers, 8U);
  EXPECT_EQ(SubtransMap::open(SlruOnDisk(1).slru.memory()).status(), Status::foreign_memory);
  EXPECT_EQ(SubtransMap::bytes({nullptr, 9}).status(), Status::bad_banks);
}

}  // namespace
}  // namespace bufmap::test
