// Clients that hold more pins than there are seats and slots, and what their deaths leave.
#include <algorithm>
#include <csignal>
#include <deque>
#include <random>

#include "fixture.hpp"
#include "pool/instance.hpp"
#include "support/clients.hpp"
#include "support/scale.hpp"

namespace bufmap::test {
namespace {

using namespace std::chrono_literals;
using Pages = std::vector<Page>;

// The first four clients take every seat, so most pins of the others are in the overflow.
class PoolPins : public PoolTest, public testing::WithParamInterface<std::uint32_t> {
 protected:
  static constexpr std::uint32_t kBlocks = kSlowBuild ? 60 : 600;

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
    ASSERT_GE(in_overflow(), kBlocks - detail::pool::kSlots);
  }
  std::uint64_t in_overflow() const {
    const detail::SharedPool shared = *detail::SharedPool::open(memory());
    std::uint64_t sum = 0;
    shared.for_each_in_overflow([&](std::uint32_t slot) { sum += shared.overflow.pins(slot); });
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

// The survivors may be waiting, outside the pool, for whoever wants the dead reader's pages.
TEST_P(PoolPins, IdleSurvivorsHoldUpOnlyThePagesThatTheyHold) {
  PoolClient reader = attach(), pinner = attach();
  Pages read = pin_all(reader, LockMode::shared), pinned = pin_all(pinner, LockMode::none);
  for (std::uint32_t i = 0; i < kBlocks; ++i) {
    if (i % 3 != 0) {
      read[i].release();
    }
    if (i % 3 != 1) {
      pinned[i].release();
    }
  }
  Pages own = pin_all(client, LockMode::none);
  die_reading_all();
  seated.clear();
  for (std::uint32_t i = kBlocks; i-- != 0;) {  // The first wait finds the death.
    const auto time = [i](std::uint32_t free_from) { return i % 3 >= free_from ? 10s : 0s; };
    ASSERT_EQ(own[i].lock_for(LockMode::exclusive, time(1)) == Status::ok, i % 3 != 0) << i;
    if (i % 3 != 0) {
      own[i].unlock();
    }
    ASSERT_EQ(own[i].lock_for_cleanup(time(2)) == Status::ok, i % 3 == 2) << i;
  }
  EXPECT_EQ(stats().pins, kBlocks + kBlocks / 3 * 2);
}

TEST_P(PoolPins, AClientsOwnSecondPinOrLockIsInItsWay) {
  Pages first = pin_all(client, LockMode::shared), second = pin_all(client, LockMode::shared);
  seated.clear();
  EXPECT_EQ(stats().pins, 2 * kBlocks);
  for (std::uint32_t i = 0; i < kBlocks; ++i) {
    Page &kept = (i % 2 == 0 ? first : second)[i], &other = (i % 2 == 0 ? second : first)[i];
    ASSERT_FALSE(kept.try_upgrade());
    kept.unlock();
    ASSERT_FALSE(kept.try_lock());
    ASSERT_TRUE(other.try_upgrade());
    other.unlock();
    ASSERT_EQ(kept.lock_for_cleanup(0s), Status::timed_out);
    other.release();
    ASSERT_EQ(kept.lock_for_cleanup(0s), Status::ok);
  }
}

TEST_P(PoolPins, RandomRepeatsKeepEachPageLockedExactlyWhileOneIsHeld) {
  std::mt19937 random(1);
  Pages pages(std::size_t{3} * kBlocks);
  std::vector<unsigned> readers(kBlocks);
  for (int step = 0; step < (kSlowBuild ? 10'000 : 100'000); ++step) {
    const auto index = static_cast<std::uint32_t>(random() % pages.size()), at = index % kBlocks;
    if (pages[index]) {
      pages[index] = {};
      --readers[at];
    } else {
      pages[index] = *client.get(block(at));
      ASSERT_TRUE(pages[index].try_lock_shared());
      ++readers[at];
    }
    ASSERT_EQ(seated[at].try_lock(), readers[at] == 0) << step;
    if (readers[at] == 0) {
      seated[at].unlock();
    }
  }
  pages.clear();
  EXPECT_EQ(stats().pins, seated.size());
}

TEST_P(PoolPins, AreListedAndNeverMakeAColdPoolsPageHot) {
  const Pages pages = pin_all(client, LockMode::shared);
  std::vector<BufferPool::CachedPage> listed(kBlocks);
  ASSERT_EQ(*pool().list(0, listed), kBlocks);
  for (const BufferPool::CachedPage& page : listed) {
    ASSERT_EQ(std::pair(page.pins, page.readers), std::pair(5U, 1U));
  }
  EXPECT_TRUE(GetParam() != BufferPool::kNeverHot || stats().hot == 0);
}

TEST_P(PoolPins, AnUnlockThatFindsNoSeatTakesASlot) {
  Page page = *client.get_exclusive(block(0));
  page.unlock();
  EXPECT_EQ(in_overflow(), 0U);
  seated.clear();
  EXPECT_EQ(attach().truncate(block(0), 0), Status::page_pinned);
}

TEST_P(PoolPins, EachReleaseFindsItsOwnPagesEntry) {
  Pages slotted(detail::pool::kSlots);
  ASSERT_EQ(client.get_range(block(10), slotted), Status::ok);
  Page pages[] = {*client.get(block(3)), *client.get(block(4)), *client.get(block(3)),
                  *client.try_get(block(4))};
  slotted.clear();
  for (Page& page : std::span(pages).first(3)) {
    page = {};
  }
  std::vector<BufferPool::CachedPage> listed(kBlocks);
  ASSERT_EQ(*pool().list(0, listed), kBlocks);
  for (const BufferPool::CachedPage& page : listed) {
    ASSERT_EQ(page.pins, page.tag.block == 4 ? 5U : 4U) << page.tag.block;
  }
  EXPECT_EQ(in_overflow(), 1U);
  pages[3] = {};
  EXPECT_EQ(in_overflow(), 0U);
}

using PoolSeats = PoolTest;

TEST_F(PoolSeats, AClientWhoseSeatIsTakenFindsAnotherAndLeavesOnlyThat) {
  make_relation(1);
  PoolClient first = start(1, BufferPool::kNeverHot);
  PoolClient others[detail::pool::kSeats] = {attach(), attach(), attach(), attach()};
  PoolClient& same_seat = others[detail::pool::kSeats - 1];
  ASSERT_TRUE(first.get(block(0)));
  Page held = *first.get(block(0));
  for (const LockMode mode : {LockMode::none, LockMode::shared}) {
    Page page = mode == LockMode::none ? *same_seat.get(block(0)) : *same_seat.get_shared(block(0));
    EXPECT_TRUE(mode == LockMode::none || !held.try_lock());
    page.release();
    BufferPool::CachedPage listed[1];
    ASSERT_EQ(*pool().list(0, listed), 1U);
    EXPECT_EQ(std::pair(listed[0].pins, listed[0].readers), std::pair(1U, 0U));
  }
}

// The buffer's next writer has a name where the filter of its last page's readers was.
TEST_F(PoolSeats, AnEvictedPageLeavesNoTraceOfItsReaders) {
  make_relation(2);
  PoolClient client = start(1);
  for (std::uint32_t round = 0; round < 4; ++round) {
    for (int i = 0; i < 4; ++i) {
      ASSERT_TRUE(client.get_shared(block(0)));
    }
    ASSERT_EQ(stats().hot, 1U);
    const Page page = *client.get_exclusive(block(1));
    const detail::SharedPool shared = *detail::SharedPool::open(memory());
    EXPECT_EQ(shared.descriptor(0).state() & (detail::pool::kExclusion | detail::pool::kHot),
              detail::pool::Signature(0).writer);
  }
}

// Otherwise a client that holds many pins, and releases them in order, keeps meeting full slots.
TEST_F(PoolSeats, APinThatGoesTheSlowWayTakesTheNextSlotInTurn) {
  make_relation(1);
  PoolClient client = start(1, 2);
  detail::PoolClient& core = detail::PoolAccess::core(client);
  std::vector<std::size_t> slots;
  for (std::size_t i = 0; i < detail::pool::kSlots; ++i) {
    // The reads make the page hot, so the write cannot be a quick one.
    const bool writes = i % 4 == 3;
    ASSERT_TRUE(!writes || stats().hot == 1);
    bufmap_page pin{};
    ASSERT_EQ(core.get(block(0), writes ? LockMode::exclusive : LockMode::shared, pin), Status::ok);
    slots.push_back((detail::pool::name_of(pin).slot() - i) % detail::pool::kSlots);
    core.release(pin);
  }
  EXPECT_EQ(slots, std::vector(slots.size(), slots[0]));
}

// A writer looks only at the clients that pass the filter, and each client has other bits there.
TEST(PoolReadersWithNoSeat, AreEachFoundByAWriter) {
  constexpr std::uint32_t kClients = 260;
  const TempDirectory directory;
  const FileStorage files = *FileStorage::open(directory.c_str(), kPageSize);
  Placed<BufferPool> pool({2, kClients, kPageSize, BufferPool::kNeverHot});
  std::deque<PoolClient> clients;
  Pages seated;
  for (std::uint32_t i = 0; i < kClients; ++i) {
    clients.push_back(*pool->attach(files));
  }
  ASSERT_TRUE(clients[0].extend(block(0)));
  for (unsigned seat = 0; seat < detail::pool::kSeats; ++seat) {
    seated.push_back(*clients[0].get(block(0)));
  }
  for (std::uint32_t i = 1; i < kClients; ++i) {
    Page earlier = *clients[i * 37 % (kClients - 1) + 1].get_shared(block(0));
    earlier.release();
    Page page = *clients[i].get_shared(block(0));
    ASSERT_FALSE(seated[0].try_lock()) << i;
    ASSERT_FALSE(seated[1].try_lock()) << i;
    ASSERT_TRUE(page.try_upgrade()) << i;
    page.downgrade();
    ASSERT_FALSE(seated[0].try_lock()) << i;
    page.unlock();
    ASSERT_TRUE(seated[0].try_lock()) << i;
    seated[0].unlock();
    page.lock_shared();
    ASSERT_FALSE(seated[0].try_lock()) << i;
  }
}

using PoolListedPins = PoolTest;

TEST_F(PoolListedPins, KeepNoPageFromBecomingHot) {
  make_relation(detail::pool::kSlots + 2);
  PoolClient client = start(detail::pool::kSlots + 2, 8);
  Pages pages(detail::pool::kSlots + 1);
  ASSERT_EQ(client.get_range(block(1), pages), Status::ok);
  pages.erase(pages.begin(), pages.end() - 1);
  for (int i = 0; i < 10; ++i) {
    EXPECT_TRUE(client.get_shared(block(0)));
  }
  EXPECT_EQ(stats().hot, 1U);
}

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
