// Clients that hold more pins than there are seats and slots, and what their deaths leave.
#include <algorithm>
#include <csignal>
#include <deque>

#include "fixture.hpp"
#include "pool/instance.hpp"
#include "support/clients.hpp"

namespace bufmap::test {
namespace {

using namespace std::chrono_literals;
using Pages = std::vector<Page>;

// The first four clients take every seat, so most pins of the others are in crowds.
class PoolPins : public PoolTest, public testing::WithParamInterface<std::uint32_t> {
 protected:
  static constexpr std::uint32_t kBlocks = 40;

  PoolPins() {
    make_relation(kBlocks);
    for (PoolClient& sitter : sitters_) {
      for (std::uint32_t i = 0; i < kBlocks; ++i) {
        // An exclusive lock resets the count that would make the page hot.
        seated.push_back(*sitter.get_exclusive(block(i)));
        seated.back().unlock();
      }
    }
  }

  static Pages pin_all(PoolClient& client, LockMode mode) {
    Pages pages(kBlocks);
    EXPECT_EQ(client.get_range(block(0), pages), Status::ok);
    for (Page& page : pages) {
      EXPECT_TRUE(mode == LockMode::none || page.lock_for(mode, 0s) == Status::ok);
    }
    return pages;
  }
  void die_reading_all() {
    Child child([&] {
      PoolClient reader = attach();
      const Pages pages = pin_all(reader, LockMode::shared);
      std::raise(SIGKILL);
    });
    ASSERT_TRUE(WIFSIGNALED(child.wait()));
    ASSERT_GE(counted(detail::pool::kReaderCrowd), kBlocks - detail::pool::kSlots);
  }
  std::uint32_t counted(detail::pool::Crowd kind) const {
    const detail::SharedPool shared = *detail::SharedPool::open(memory());
    std::uint32_t sum = 0;
    for (BufferId buffer = 0; buffer < shared.buffers; ++buffer) {
      sum += shared.descriptor(buffer).crowd(kind);
    }
    return sum;
  }

  PoolClient client = start(kBlocks, GetParam());

 private:
  PoolClient sitters_[4] = {attach(), attach(), attach(), attach()};

 protected:
  Pages seated;
};

INSTANTIATE_TEST_SUITE_P(ColdAndHot, PoolPins, testing::Values(BufferPool::kNeverHot, 2U));

TEST_P(PoolPins, AnyNumberOfDeadReadersAreRecoveredInFull) {
  for (int round = 0; round < 3; ++round) {
    for (int deaths = 0; deaths < 5; ++deaths) {
      die_reading_all();
    }
    EXPECT_EQ(*pool().recover(), 5U);
    EXPECT_EQ(stats().pins, seated.size());
    pin_all(client, LockMode::exclusive);
  }
}

TEST_P(PoolPins, AnIdleSurvivorsPinsKeepNoDeadReadersLock) {
  PoolClient idle = attach();
  Pages pages = pin_all(idle, LockMode::none);
  die_reading_all();
  EXPECT_EQ(*pool().recover(), 1U);
  pin_all(client, LockMode::exclusive);
  pages.clear();
  EXPECT_EQ(stats().pins, seated.size());
}

TEST_P(PoolPins, ASurvivorCountsAgainAtItsNextCallAndKeepsItsLocks) {
  const Pages pages = pin_all(client, LockMode::shared);
  const std::uint32_t readers = counted(detail::pool::kReaderCrowd);
  for (int round = 0; round < 3; ++round) {
    die_reading_all();
    EXPECT_EQ(*pool().recover(), 1U);
    EXPECT_TRUE(client.get(block(0)));
    EXPECT_EQ(stats().pins, seated.size() + kBlocks);
    EXPECT_EQ(counted(detail::pool::kReaderCrowd), readers);
    EXPECT_TRUE(std::ranges::none_of(seated, &Page::try_lock));
  }
}

TEST_P(PoolPins, AWaiterCountsAgainAndSoIsNotInItsOwnWay) {
  Pages pages = pin_all(client, LockMode::shared);
  pages.back().unlock();
  die_reading_all();
  EXPECT_EQ(pages.back().lock_for(LockMode::exclusive, 10s), Status::ok);
}

TEST_P(PoolPins, AnUnlockThatFindsNoSeatTakesASlot) {
  Page page = *client.get_exclusive(block(0));
  page.unlock();
  EXPECT_EQ(counted(detail::pool::kPinCrowd), 0U);
  seated.clear();
  EXPECT_EQ(attach().truncate(block(0), 0), Status::page_pinned);
}

// A seat has too few bits for its name.
TEST(PoolPinsOfAHighSlot, NeedNoSeat) {
  constexpr std::uint32_t kFirst = detail::pool::kMostSeated - 1;
  const TempDirectory directory;
  const FileStorage files = *FileStorage::open(directory.c_str(), kPageSize);
  Placed<BufferPool> pool({2, kFirst + 3, kPageSize});
  detail::SharedPool::open(pool.memory())->header->client_hint.store(kFirst, detail::relaxed);
  PoolClient clients[] = {*pool->attach(files), *pool->attach(files), *pool->attach(files)};
  for (PoolClient& client : clients) {
    Page added = *client.extend(block(0));
    const Tag tag = added.tag();
    added.downgrade();
    for (int round = 0; round < 2; ++round) {  // The second pin is a miss's.
      EXPECT_EQ(pool->stats().pins, 1U);
      EXPECT_FALSE(clients[0].get(tag)->try_lock());
      EXPECT_EQ(clients[0].truncate(tag, 0),
                &client == clients ? Status::lock_state : Status::page_pinned);
      added.release();
      EXPECT_EQ(clients[0].resize(1), Status::ok);
      EXPECT_TRUE(clients[0].extend(tag));
      EXPECT_EQ(clients[0].resize(2), Status::ok);
      added = *client.get_shared(tag);
    }
  }
  EXPECT_EQ(pool->stats().pins, 0U);
}

}  // namespace
}  // namespace bufmap::test
