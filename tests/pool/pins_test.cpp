// Clients that hold more pins than there are seats and slots, and what their deaths leave.
#include <algorithm>
#include <csignal>
#include <functional>
#include <mutex>

#include "fixture.hpp"
#include "pool/instance.hpp"
#include "support/clients.hpp"
#include "support/scale.hpp"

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
  void die_reading_all(LockMode mode = LockMode::shared) {
    Child child([&] {
      PoolClient reader = attach();
      const Pages pages = pin_all(reader, mode);
      std::raise(SIGKILL);
    });
    ASSERT_TRUE(WIFSIGNALED(child.wait()));
    ASSERT_GE(
        counted(mode == LockMode::shared ? detail::pool::kReaderCrowd : detail::pool::kPinCrowd),
        kBlocks - detail::pool::kSlots);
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

// The survivor may be waiting, outside the pool, for whoever wants the dead readers' pages.
TEST_P(PoolPins, AnIdleSurvivorHoldsUpOnlyThePageThatItReads) {
  PoolClient idle = attach(), leaver = attach();
  const auto read_one = [](PoolClient& reader, std::size_t index) {
    return std::move(pin_all(reader, LockMode::shared)[index]);
  };
  const Page kept = read_one(idle, kBlocks - 1);
  Page left = read_one(leaver, kBlocks - 2);
  ASSERT_EQ(counted(detail::pool::kReaderCrowd), 2U);
  for (int round = 0; round < 3; ++round) {
    die_reading_all();
    EXPECT_EQ(*pool().recover(), 1U);
    for (std::uint32_t i = 0; i < kBlocks; ++i) {
      EXPECT_EQ(client.get(block(i))->try_lock(), i < kBlocks - 2) << i;
    }
  }
  left.release();
  EXPECT_EQ(client.get(block(kBlocks - 2))->lock_for(LockMode::exclusive, 10s), Status::ok);
  EXPECT_EQ(*pool().recover(), 0U);  // The waiter may have been counted there itself.
  const detail::SharedPool shared = *detail::SharedPool::open(memory());
  EXPECT_EQ(stats().pins,
            seated.size() + shared.descriptor(kept.buffer()).crowd(detail::pool::kPinCrowd));
}

TEST_P(PoolPins, AnIdleSurvivorDelaysNoCleanupLockOfAnotherPage) {
  PoolClient idle = attach();
  const Page kept = std::move(pin_all(idle, LockMode::none)[kBlocks - 1]);
  Page cleaned = std::move(pin_all(client, LockMode::none)[kBlocks - 2]);
  die_reading_all();
  seated.clear();
  EXPECT_EQ(cleaned.lock_for_cleanup(10s), Status::ok);
}

// The first death's recount waits for the survivor, so later ones are counted beside the waiter.
TEST_P(PoolPins, AWaitersOwnCountsKeepNoLaterDeadReaders) {
  PoolClient idle = attach();
  const Page kept = std::move(pin_all(idle, LockMode::shared)[kBlocks - 1]);
  die_reading_all();
  EXPECT_EQ(*pool().recover(), 1U);
  Pages own = pin_all(client, LockMode::shared);
  Page second = *client.get(block(kBlocks - 3));
  die_reading_all();
  EXPECT_EQ(*pool().recover(), 1U);
  EXPECT_FALSE(own[kBlocks - 1].try_upgrade());
  EXPECT_TRUE(own[kBlocks - 2].try_upgrade());

  die_reading_all(LockMode::none);  // Only the waiter finds this one.
  seated.clear();
  own[kBlocks - 3].unlock();
  own[kBlocks - 4].unlock();
  EXPECT_EQ(own[kBlocks - 4].lock_for_cleanup(10s), Status::ok);
  EXPECT_EQ(own[kBlocks - 3].lock_for_cleanup(0s), Status::timed_out);
  second.release();
  EXPECT_EQ(own[kBlocks - 3].lock_for_cleanup(0s), Status::ok);
}

TEST_P(PoolPins, AFailedTryWaitMissOrShrinkCountsAgain) {
  Pages pages = pin_all(client, LockMode::none);
  const std::uint32_t own = counted(detail::pool::kPinCrowd);
  const std::function<void()> failures[] = {
      [&] {
        EXPECT_EQ(*pool().recover(), 1U);
        const std::unique_lock writer(seated[0]);
        EXPECT_FALSE(pages[0].try_lock_shared());
      },
      [&] {
        EXPECT_EQ(*pool().recover(), 1U);
        const std::unique_lock writer(seated[0]);
        EXPECT_EQ(pages[0].lock_for(LockMode::shared, 1ms), Status::timed_out);
      },
      [&] { EXPECT_EQ(client.extend(block(0)).status(), Status::all_pinned); },
      [&] { EXPECT_EQ(client.resize(1), Status::page_pinned); }};
  for (const auto& fail : failures) {
    die_reading_all();
    fail();
    EXPECT_EQ(counted(detail::pool::kPinCrowd), own) << &fail - failures;
  }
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
  pages.clear();

  // Its own pin is now counted beside the dead one's.
  pages = pin_all(client, LockMode::none);
  die_reading_all(LockMode::none);
  seated.clear();
  EXPECT_EQ(pages.back().lock_for_cleanup(10s), Status::ok);
}

TEST_P(PoolPins, AnUnlockThatFindsNoSeatTakesASlot) {
  Page page = *client.get_exclusive(block(0));
  page.unlock();
  EXPECT_EQ(counted(detail::pool::kPinCrowd), 0U);
  seated.clear();
  EXPECT_EQ(attach().truncate(block(0), 0), Status::page_pinned);
}

using PoolListedPins = PoolTest;

// Once in half a million turns, a listed pin of buffer 0 has a name of zeros.
TEST_F(PoolListedPins, AnEmptyPinReleasesNone) {
  if (kSlowBuild) {
    GTEST_SKIP() << "the tickets take too long to wrap";
  }
  make_relation(detail::pool::kSlots + 1);
  PoolClient client = start(detail::pool::kSlots + 1, BufferPool::kNeverHot);
  Pages pages(detail::pool::kSlots + 1);
  ASSERT_EQ(client.get_range(block(0), pages), Status::ok);
  const Tag tag = std::ranges::find(pages, 0, &Page::buffer)->tag();
  pages.clear();
  for (std::uint32_t i = 0; i <= detail::pool::kSlots; ++i) {
    if (i != tag.block) {
      pages.push_back(*client.get(block(i)));
    }
  }
  detail::PoolClient& core = detail::PoolAccess::core(client);
  bufmap_page pin{}, empty{};
  for (int turns = 1 << 21; turns != 0 && (!pin.data || detail::pool::name_of(pin).bits != 0);
       --turns) {
    core.release(pin);
    ASSERT_EQ(core.get(tag, LockMode::none, pin), Status::ok);
  }
  ASSERT_EQ(detail::pool::name_of(pin).bits, 0U);
  core.release(empty);
  EXPECT_EQ(stats().pins, pages.size() + 1);
  core.release(pin);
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
