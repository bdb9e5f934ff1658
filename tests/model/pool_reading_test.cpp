// Reading ahead: a queued read against those who want its page, and joined reads against each
// other.
#include <optional>

#include "model/pool_world.hpp"
#include "support/queued_storage.hpp"

namespace bufmap::test::pool_model {
namespace {

// The second client's storage has a queue. Of four buffers, one may be read ahead.
struct QueuedWorld {
  QueuedWorld() {
    queue.emplace(make_storage(world.disk));
    queue->copy =
        model::choose(2) == 0 ? QueuedStorage::Copy::at_start : QueuedStorage::Copy::at_finish;
    world.reattach_last(queue->storage());
  }

  void prefetch(std::uint32_t block) {
    model::require(world.client(1).prefetch(tag_of(block), 1) == Status::ok, "a prefetch failed");
  }
  void complete() { world.client(1).reads().complete_all(); }

  std::optional<QueuedStorage> queue;
  World world{4, kCold};
};

TEST(PoolReadingModel, AQueuedReadIsOpenedOrRevokedButNotBoth) {
  search(
      [] {
        QueuedWorld ahead;
        World& world = ahead.world;
        ahead.prefetch(0);
        model::run({[&] {
                      world.write(0, 0);
                      world.read(0, 1);
                    },
                    [&] { ahead.complete(); }});
        EXPECT_EQ(world.stats().used, 2U);
        world.read(1, 0);
        world.read(1, 1);
        world.expect_nothing_lost();
      },
      2);
}

// The owner ends with its read in flight, so a client that waited for it would be a deadlock.
TEST(PoolReadingModel, NobodyWaitsForAnOwnerThatNeverCallsAgain) {
  search([] {
    QueuedWorld ahead;
    World& world = ahead.world;
    model::run({[&] { world.write(0, 0); }, [&] { ahead.prefetch(0); }});
    ahead.complete();
    EXPECT_EQ(world.stats().used, 1U);
    world.read(1, 0);
    world.expect_nothing_lost();
  });
}

TEST(PoolReadingModel, NoPageThatWasReadAheadSurvivesATruncation) {
  search([] {
    QueuedWorld ahead;
    World& world = ahead.world;
    const bool takes_in = model::choose(2) == 1;
    model::run({[&] { EXPECT_EQ(world.client(0).drop(Range::blocks(tag_of(1))), Status::ok); },
                [&] {
                  ahead.prefetch(1);
                  if (takes_in) {
                    ahead.complete();
                  }
                }});
    ahead.complete();
    EXPECT_EQ(world.stats().used, 0U);
    EXPECT_EQ(world.stats().pins, 0U);
  });
}

// Each wants all of the buffers, and one must first write a victim.
TEST(PoolReadingModel, JoinedReadsThatOverlapBothEnd) {
  search([] {
    World world(2, kCold);
    world.write(0, 2);
    const auto read_two = [&](unsigned index) {
      world.client(index).read_ahead().start(tag_of(index), 2, true);
    };
    model::run({[&] { read_two(0); }, [&] { read_two(1); }});
    for (const std::uint32_t block : {1U, 0U, 2U}) {
      world.read(0, block);
    }
    world.expect_nothing_lost();
  });
}

}  // namespace
}  // namespace bufmap::test::pool_model
