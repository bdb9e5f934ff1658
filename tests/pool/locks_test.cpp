// The content lock's modes, and what becomes of its waiters when a holder dies.
#include <algorithm>
#include <csignal>

#include "fixture.hpp"
#include "support/clients.hpp"

namespace bufmap::test {
namespace {

using namespace std::chrono_literals;

// Each test runs on an ordinary page and on a hot one.
class PoolLocks : public PoolTest, public testing::WithParamInterface<bool> {
 protected:
  PoolLocks() {
    make_relation(2);
    if (GetParam()) {
      heat(first, block(0));
    }
  }

  void await_waiters(std::uint64_t count) {
    await([&] { return pool().counters()->lock_waits >= count; });
  }

  // Runs `body` on the page in a process, which is then killed.
  void die_holding(const std::function<void(Page&)>& body, const Tag& tag = block(0)) {
    Child child([&] {
      PoolClient client = attach();
      Page page = *client.get(tag);
      body(page);
      std::raise(SIGKILL);
    });
    ASSERT_TRUE(WIFSIGNALED(child.wait()));
  }

  PoolClient first = start(4, GetParam() ? 2 : BufferPool::kNeverHot);
  PoolClient second = attach();
};

TEST_P(PoolLocks, OnlyTheSoleReaderCanUpgrade) {
  Page page = *first.get_shared(block(0));
  Page other = *second.get(block(0));
  ASSERT_TRUE(other.try_lock_shared());
  EXPECT_FALSE(page.try_upgrade());
  other.unlock();
  EXPECT_FALSE(other.try_lock()) << "the failed upgrade gave the shared lock up";
  ASSERT_TRUE(page.try_upgrade());
  EXPECT_FALSE(other.try_lock_shared());
  put(page.modify(), block(0), 1);
  page.release();
  ASSERT_TRUE(other.try_lock());
  EXPECT_EQ(value_in(other.data(), block(0)), 1U);
}

TEST_P(PoolLocks, ADowngradeAdmitsReadersAndNoWriter) {
  Page page = *first.get(block(0));
  page.lock();
  put(page.modify(), block(0), 1);
  std::jthread reader([&] { EXPECT_EQ(value_of(second, block(0)), 1U); });
  await_waiters(1);
  page.downgrade();
  reader.join();
  EXPECT_FALSE(second.get(block(0))->try_lock());
  page.release();
  EXPECT_TRUE(second.get(block(0))->try_lock());
  EXPECT_EQ(stats().pins, 0U);
}

TEST_P(PoolLocks, ALockThatTimesOutLeavesNothingBehind) {
  Page page = *first.get_shared(block(0));
  Page other = *second.get(block(0));
  EXPECT_EQ(other.lock_for(LockMode::exclusive, 2ms), Status::timed_out);
  EXPECT_EQ(other.lock_for(LockMode::shared, -1ms), Status::ok);
  other.unlock();
  ASSERT_TRUE(page.try_upgrade());
  EXPECT_EQ(other.lock_for(LockMode::shared, 2ms), Status::timed_out);
  EXPECT_EQ(other.lock_for(LockMode::none, 2ms), Status::bad_option);
  page.unlock();
  EXPECT_EQ(other.lock_for(LockMode::exclusive, 2ms), Status::ok);
  EXPECT_EQ(pool().counters()->lock_waits, 2U);
}

TEST_P(PoolLocks, AWriterKeepsNewReadersOutHoweverLongItWaits) {
  Page page = *first.get_shared(block(0));
  Page latecomer = *second.get(block(0));
  std::jthread writer([&] { EXPECT_TRUE(attach().get_exclusive(block(0))); });
  await_waiters(1);
  await([&] {
    BufferPool::CachedPage listed[1];
    return *pool().list(0, listed) == 1 && (listed[0].flags & BUFMAP_PAGE_EXCLUSIVE) != 0;
  });
  // The writer looks for dead holders twice meanwhile.
  EXPECT_EQ(latecomer.lock_for(LockMode::shared, 450ms), Status::timed_out);
  latecomer.release();
  page.release();
}

// The others never pause, and stop only once the one that is in the minority has had all its turns.
TEST_P(PoolLocks, NeitherAReaderNorAWriterStarves) {
  for (const unsigned writers : {1U, 3U}) {
    std::atomic<unsigned> turns = 0;
    run_threads(4, [&](unsigned index) {
      PoolClient client = attach();
      const bool writes = index < writers, counts = writes == (writers == 1);
      while (turns < 100) {
        const Page page = *(writes ? client.get_exclusive(block(0)) : client.get_shared(block(0)));
        EXPECT_EQ(value_in(page.data(), block(0)), 0U);
        turns += counts ? 1 : 0;
      }
    });
  }
  EXPECT_EQ(stats().pins, 0U);
}

TEST_P(PoolLocks, ACleanupLockWaitsToBeTheOnlyPin) {
  Page page = *first.get(block(0));
  Page cleaned = *second.get(block(0));
  EXPECT_EQ(cleaned.lock_for_cleanup(0ms), Status::timed_out);
  EXPECT_EQ(cleaned.lock_for_cleanup(2ms), Status::timed_out);
  // The last call counts as a wait only if its time had not run out before it could sleep.
  const std::uint64_t earlier_waits = pool().counters()->lock_waits;
  std::atomic<bool> granted = false;
  std::jthread cleaner([&] {
    granted = cleaned.lock_for_cleanup() == Status::ok;
    cleaned.release();
  });
  await_waiters(earlier_waits + 1);
  EXPECT_EQ(page.lock_for_cleanup(), Status::page_pinned);
  page.lock_shared();  // The waiter holds no lock.
  EXPECT_FALSE(granted);
  page.release();
  cleaner.join();
  EXPECT_TRUE(granted);
}

TEST_P(PoolLocks, AHintIsDirtiedUnderTheSharedLockAndWritten) {
  Page page = *first.get_shared(block(0));
  page.modify_hint([](std::span<std::byte> bytes) { put(bytes, block(0), 3); });
  EXPECT_EQ(stats().dirty, 1U);
  page.release();
  ASSERT_EQ(first.flush(), Status::ok);
  EXPECT_EQ(stored(block(0)), 3U);
}

TEST_P(PoolLocks, EveryWaiterLearnsThatTheWriterDied) {
  die_holding([](Page& page) { page.lock(); });
  run_threads(5, [&](unsigned how) {
    PoolClient client = attach();
    Page page = *client.get(block(0));
    const Status status = how == 0   ? client.get_shared(block(0)).status()
                          : how == 1 ? client.get_exclusive(block(0)).status()
                          : how == 2 ? page.lock_for(LockMode::shared, 1h)
                          : how == 3 ? page.lock_for(LockMode::exclusive, 1h)
                                     : page.lock_for_cleanup();
    EXPECT_EQ(status, Status::client_died) << how;
  });
  EXPECT_DEATH(attach().get(block(0))->lock(), message(Status::client_died));
  EXPECT_EQ(value_of(first, block(1)), 0U);
}

TEST_P(PoolLocks, ADeadWritersPageKeepsItsBufferAndAMissThatNeedsItLearnsWhy) {
  make_relation(5);
  die_holding([](Page& page) { page.lock(); });
  Page others[3];
  ASSERT_EQ(first.get_range(block(1), others), Status::ok);
  for (int i = 0; i < 2; ++i) {  // The first finds the death, and the second follows recovery.
    EXPECT_EQ(first.get(block(4)).status(), Status::client_died);
  }
  EXPECT_EQ(stats().evictions, 0U);
}

TEST_P(PoolLocks, AShrinkTakesBackADeadReadersPin) {
  make_relation(4);
  Page pages[4];
  ASSERT_EQ(first.get_range(block(0), pages), Status::ok);
  const Tag last = std::ranges::max_element(pages, {}, &Page::buffer)->tag();
  std::ranges::for_each(pages, &Page::release);
  for (int i = 0; i < 3; ++i) {
    ASSERT_TRUE(first.get(last));
  }
  die_holding([](Page& page) { page.lock_shared(); }, last);
  EXPECT_EQ(first.resize(1), Status::ok);
}

TEST_P(PoolLocks, ADeadReaderIsRecovered) {
  die_holding([](Page& page) {
    ASSERT_TRUE(page.try_lock_shared());
    page.unlock();
    ASSERT_EQ(page.lock_for(LockMode::shared, 1s), Status::ok);
  });
  EXPECT_EQ(first.get(block(0))->lock_for_cleanup(), Status::ok);
  EXPECT_EQ(pool().recover().status(), Status::ok);
}

TEST_P(PoolLocks, OneWhoKeepsTryingGetsPastADeadReader) {
  die_holding([](Page& page) { page.lock_shared(); });
  EXPECT_EQ(first.get(block(0))->lock_for(LockMode::exclusive, 1ms), Status::timed_out);
  await([&] { return first.get(block(0))->lock_for(LockMode::exclusive, 1ms) == Status::ok; });
  die_holding([](Page&) {});
  await([&] { return first.truncate(block(0), 0) == Status::ok; });
}

TEST_P(PoolLocks, AForkedChildChangesNothingThroughWhatItInherited) {
  Page locked = *first.get_shared(block(0));
  Page pinned = *first.get(block(0));
  const std::vector<std::byte> before(memory().begin(), memory().end());
  Child child([&] {
    Page pages[1];
    const Tag tags[] = {block(0)};
    for (const Status status :
         {first.get(block(0)).status(), first.get_recent(block(0), pinned.buffer()).status(),
          first.view(block(0)).status(), first.get_batch(tags, pages),
          first.get_range(block(0), pages), first.resize(2), pinned.lock_for(LockMode::shared, 1s),
          pinned.lock_for_cleanup()}) {
      EXPECT_EQ(status, Status::inherited);
    }
    EXPECT_FALSE(pinned.try_lock_shared());
    locked.unlock();
    locked.release();
    pinned.release();
  });
  ASSERT_TRUE(child.succeeded());
  EXPECT_TRUE(std::ranges::equal(before, memory()));
}

INSTANTIATE_TEST_SUITE_P(Hot, PoolLocks, testing::Bool());

}  // namespace
}  // namespace bufmap::test
