// Which pages stay in the pool, by counts of misses on synthetic traces.
#include <algorithm>
#include <random>
#include <set>

#include "pool/bare_pool.hpp"
#include "pool/fixture.hpp"
#include "pool/forecast.hpp"

namespace bufmap::test {
namespace {

using detail::pool::Forecast;

// Every page exists, and has the value that was last written to it.
struct EndlessStorage : FakeStorage {
  EndlessStorage() : FakeStorage(kPageSize) {
    read = [this](const Tag& tag, std::span<std::byte> page) {
      ++reads;
      const auto found = values.find(tag.block);
      put(page.first(16), tag, found != values.end() ? found->second : 0);
      return Status::ok;
    };
    write = [this](const Tag& tag, std::span<const std::byte> page) {
      std::memcpy(&values[tag.block], page.data(), sizeof(std::uint64_t));
      return Status::ok;
    };
  }

  std::uint32_t reads = 0;
  std::map<std::uint32_t, std::uint64_t> values;
};

class Policy : public testing::Test {
 protected:
  static constexpr std::uint32_t kBuffers = 256, kOther = 100'000, kScanned = 200'000;

  void start(std::uint32_t buffers = kBuffers) {
    client.reset();
    placed.emplace(BufferPool::Config{buffers, 4, kPageSize});
    client = attach();
  }
  void TearDown() override { client.reset(); }
  PoolClient attach() { return *(**placed).attach(make_storage(storage)); }
  BufferPool::Stats stats() { return (**placed).stats(); }

  BufferId get(std::uint32_t number) {
    const Result<Page> page = client->get_shared(block(number));
    EXPECT_EQ(page.status(), Status::ok);
    return page ? page->buffer() : BUFMAP_NONE;
  }
  // Gets each page `times` in a row, and returns the misses.
  std::uint32_t scan(std::uint32_t first, std::uint32_t count, std::uint32_t times = 1) {
    const std::uint32_t before = storage.reads;
    for (std::uint32_t i = 0; i < count * times; ++i) {
      get(first + i / times);
    }
    return storage.reads - before;
  }
  void warm(std::uint32_t count, int passes = 3) {
    for (int pass = 0; pass < passes; ++pass) {
      scan(0, count);
    }
  }
  // Random pages from a window that moves on every fifth step. LRU misses each page once.
  std::uint32_t slide(std::uint32_t steps, std::uint32_t window = kBuffers * 3 / 4) {
    std::set<std::uint32_t> pages;
    for (std::uint32_t step = 0; step < steps; ++step) {
      const std::uint32_t number =
          kOther + step / 5 + static_cast<std::uint32_t>(random() % window);
      pages.insert(number);
      get(number);
    }
    return static_cast<std::uint32_t>(pages.size());
  }

  EndlessStorage storage;
  std::optional<Placed<BufferPool>> placed;
  std::optional<PoolClient> client;
  std::minstd_rand random;
};

TEST_F(Policy, NoPageIsEvictedWhileABufferIsFree) {
  for (const std::uint32_t buffers : {1U, 5U, 64U, 65U, 200U, 4200U}) {
    start(buffers);
    PoolClient second = attach();
    for (std::uint32_t i = 0; i < buffers; ++i) {
      ASSERT_TRUE((i % 3 == 0 ? second : *client).get(block(i)));
    }
    EXPECT_EQ(stats().evictions, 0U) << buffers;
    get(kOther);
    ASSERT_EQ(client->truncate(block(0), buffers / 2), Status::ok);
    scan(kOther, buffers - static_cast<std::uint32_t>(stats().used));
    EXPECT_EQ(stats().used, buffers);
    EXPECT_EQ(stats().evictions, 1U) << buffers;
  }
}

TEST_F(Policy, AWorkingSetSurvivesAScanWhateverCameBefore) {
  const std::function<void()> histories[] = {
      [] {}, [&] { scan(kOther, 2 * kBuffers); },
      [&] { slide(3000); },  // It leaves the longest probation queue.
  };
  for (const auto& history : histories) {
    start();
    history();
    warm(kBuffers / 2);
    scan(kScanned, 10 * kBuffers);
    EXPECT_LE(scan(0, kBuffers / 2), kBuffers / 2 * 5 / 100) << &history - histories;
  }
}

TEST_F(Policy, AScanThatGetsAPageForEachRowIsStillAScan) {
  start();
  warm(kBuffers / 2);
  scan(kScanned, 4 * kBuffers, 3);
  EXPECT_LE(scan(0, kBuffers / 2), kBuffers / 2 * 5 / 100);
}

TEST_F(Policy, ALoopThatIsTooLongKeepsMostOfThePool) {
  for (const std::uint32_t length : {kBuffers * 3 / 2, kBuffers * 2}) {
    start();
    scan(kOther, kBuffers);
    warm(length, 5);
    EXPECT_GE(length - scan(0, length), kBuffers * 3 / 4) << length;
  }
}

TEST_F(Policy, AMovingWorkingSetMissesLittleMoreThanUnderLru) {
  constexpr std::uint32_t kSteps = 8000;
  start();
  const std::uint32_t pages = slide(kSteps);
  EXPECT_LE(storage.reads, pages + kSteps * 2 / 100);
}

TEST_F(Policy, ProbationShrinksAgainWhenPopularityDecides) {
  start();
  slide(3000);
  std::uint32_t misses = 0;
  for (int step = 0; step < 6000; ++step) {
    const std::uint32_t missed = scan(static_cast<std::uint32_t>(random() % (kBuffers * 3 / 4)), 1);
    misses += step >= 5000 ? missed : 0;
    get(kScanned + static_cast<std::uint32_t>(random() % (8UL * kBuffers)));
  }
  EXPECT_LE(misses, 350U) << misses;  // Of 1,000.
}

TEST_F(Policy, ANewWorkingSetReplacesOneThatWasPopular) {
  start();
  for (int pass = 0; pass < 4; ++pass) {
    scan(kOther, kBuffers);
  }
  warm(kBuffers * 3 / 4, 5);
  EXPECT_EQ(scan(0, kBuffers * 3 / 4), 0U);
}

TEST_F(Policy, ItFollowsThePoolsSize) {
  start(1024);
  scan(kOther, 1100);
  for (const std::uint32_t buffers : {200U, 330U}) {
    ASSERT_EQ(client->resize(buffers), Status::ok);
    const BufferPool::Stats before = stats();
    scan(2 * kScanned, buffers - static_cast<std::uint32_t>(before.used));
    EXPECT_EQ(stats().evictions, before.evictions);
    warm(buffers / 2);
    for (std::uint32_t i = 0; i < 5 * buffers; ++i) {
      ASSERT_LT(get(kScanned + 10 * buffers + i), static_cast<BufferId>(buffers));
    }
    EXPECT_LE(scan(0, buffers / 2), buffers / 2 * 5 / 100) << buffers;
  }
}

TEST_F(Policy, APageThatMovesKeepsItsPlaceInItsQueue) {
  constexpr std::uint32_t kLarge = 4096, kPopular = 256;
  start(32768);  // In a pool that was created smaller, no page moves.
  ASSERT_EQ(client->resize(kLarge), Status::ok);
  scan(kOther, kLarge);
  warm(kPopular, 20);
  scan(kScanned, kLarge / 4);  // They join the main queue.
  warm(kPopular, 20);
  ASSERT_GT((**placed).counters()->moves, kPopular / 2);
  scan(2 * kScanned, kLarge / 2);
  EXPECT_EQ(scan(0, kPopular), 0U);
}

// Each tick tells its client of the others', which must not make its last load look long past.
TEST_F(Policy, ClientsThatTakeTurnsMissNoMoreThanOne) {
  constexpr std::uint32_t kLarge = 8192, kIndex = kLarge * 5 / 8, kHeap = 4 * kLarge;
  const auto misses_of = [&](std::size_t count) {
    start(kLarge);
    std::vector<PoolClient> clients;
    while (clients.size() < count) {
      clients.push_back(attach());
    }
    for (std::uint32_t turn = 0; turn < 12 * kLarge; ++turn) {
      storage.reads = turn == 8 * kLarge ? 0 : storage.reads;
      const auto leaf = static_cast<std::uint32_t>(random() % kIndex);
      const auto row = static_cast<std::uint32_t>(kIndex + random() % kHeap);
      for (const std::uint32_t number : {leaf, row, row, leaf}) {
        EXPECT_TRUE(clients[turn % count].get_shared(block(number)));
      }
    }
    return storage.reads;
  };
  const auto alone = misses_of(1);
  EXPECT_LT(misses_of(3), alone * 21 / 20);
}

TEST_F(Policy, AQuarterOfThePoolThatIsPrefetchedIsReadOnce) {
  start();
  scan(kOther, kBuffers);
  storage.reads = 0;
  ASSERT_EQ(client->prefetch(block(0), kBuffers / 4), Status::ok);
  EXPECT_EQ(scan(0, kBuffers / 4), 0U);
  EXPECT_EQ(storage.reads, kBuffers / 4);
}

using Ring = Policy;

TEST_F(Ring, AScanUsesFewBuffersAndLeavesTheWorkingSet) {
  // The second is cut to an eighth of the pool.
  for (const std::size_t asked : {std::size_t{8}, SIZE_MAX}) {
    start();
    slide(1500);
    warm(kBuffers / 2);
    ASSERT_EQ(client->set_ring(asked), Status::ok);
    std::set<BufferId> used;
    for (std::uint32_t i = 0; i < 5 * kBuffers; ++i) {
      used.insert(get(kScanned + i));
      get(kScanned + i - std::min(i, 2U));  // Going back is no reason to keep a page.
    }
    EXPECT_LE(used.size(), std::min<std::size_t>(asked, kBuffers / 8));
    EXPECT_LE(scan(0, kBuffers / 2), kBuffers / 2 / 100);
  }
}

TEST_F(Ring, ItUsesFreeBuffersFirst) {
  start();
  ASSERT_EQ(client->set_ring(4), Status::ok);
  scan(0, kBuffers);
  EXPECT_EQ(stats().evictions, 0U);
  scan(kScanned, 100);
  EXPECT_EQ(scan(0, kBuffers - 4), 0U);
}

TEST_F(Ring, ALoadLosesNoPageAndEndsWithTheRing) {
  start();
  scan(kOther, kBuffers);
  ASSERT_EQ(client->set_ring(4), Status::ok);
  std::set<BufferId> used;
  for (std::uint32_t i = 0; i < 100; ++i) {
    set_value(*client, block(i), i + 1);
    used.insert(get(i));
  }
  EXPECT_EQ(used.size(), 4U);
  ASSERT_EQ(client->flush(), Status::ok);
  for (std::uint32_t i = 0; i < 100; ++i) {
    EXPECT_EQ(storage.values[i], i + 1);
  }
  ASSERT_EQ(client->set_ring(0), Status::ok);
  warm(100);
  EXPECT_EQ(scan(0, 100), 0U);
}

TEST_F(Ring, APageThatIsPinnedOrThatAnotherClientUsesLeavesIt) {
  start();
  scan(kOther, kBuffers);
  ASSERT_EQ(client->set_ring(2), Status::ok);
  const Result<Page> pinned = client->get(block(0));
  get(1);
  ASSERT_TRUE(attach().get(block(1)));
  std::set<BufferId> used;
  for (std::uint32_t i = 2; i < 22; ++i) {
    used.insert(get(i));
  }
  EXPECT_EQ(used.size(), 2U);
  EXPECT_EQ(scan(0, 2), 0U);
}

TEST_F(Ring, ItSparesAPageThatHasTakenOverItsBuffer) {
  start();
  scan(kOther, kBuffers);
  ASSERT_EQ(client->set_ring(1), Status::ok);
  const BufferId buffer = get(kScanned);
  ASSERT_EQ(client->truncate(block(0), kScanned), Status::ok);
  ASSERT_EQ(attach().get(block(0))->buffer(), buffer);
  EXPECT_NE(get(1), buffer);
}

TEST_F(Ring, CCanAskForOne) {
  start();
  scan(kOther, kBuffers);
  const Storage functions = make_storage(storage);
  bufmap_pool_client* handle = nullptr;
  ASSERT_EQ(
      bufmap_pool_attach(placed->memory().data(), placed->memory().size(), &functions, &handle),
      BUFMAP_OK);
  EXPECT_EQ(bufmap_pool_set_ring(nullptr, 3), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_pool_set_ring(handle, 3), BUFMAP_OK);
  for (std::uint32_t i = 0; i < 10; ++i) {
    const Tag tag = block(i);
    bufmap_page page;
    ASSERT_EQ(bufmap_pool_get(handle, &tag, BUFMAP_LOCK_NONE, &page), BUFMAP_OK);
    bufmap_page_release(handle, &page);
  }
  bufmap_pool_detach(handle);
  EXPECT_EQ(scan(7, 3), 0U);
  EXPECT_EQ(scan(0, 7), 7U);
}

// Returns the hits.
unsigned get_all(BarePool& pool, std::uint32_t first, std::uint32_t count) {
  unsigned hits = 0;
  for (std::uint32_t i = 0; i < count; ++i) {
    hits += pool.get(first + i);
  }
  return hits;
}

TEST(Lanes, TheAreaKeepsToItsShareOfThePool) {
  for (std::size_t buffers = 1; buffers < std::size_t{1} << 31; buffers += buffers / 16 + 1) {
    ASSERT_LE(BarePool::Replacement::bytes(buffers), 1024 + 16 * buffers) << buffers;
  }
}

TEST(Lanes, NoLineIsWrittenByMoreThanAFewMisses) {
  constexpr unsigned kBuffers = 1024, kClients = 16, kMisses = 3 * kBuffers;
  BarePool pool(kBuffers, kClients);
  std::vector<std::byte> before(pool.area().begin(), pool.area().end());
  std::vector<unsigned> writes(before.size() / detail::kLineBytes);
  std::minstd_rand random;
  for (unsigned misses = 0; misses < kMisses;) {
    const auto number = static_cast<std::uint32_t>(random() % (2UL * kBuffers));
    if (pool.get(number, static_cast<unsigned>(random() % kClients))) {
      continue;
    }
    ++misses;
    for (std::size_t line = 0; line < writes.size(); ++line) {
      const std::size_t at = line * detail::kLineBytes;
      if (std::memcmp(&before[at], &pool.area()[at], detail::kLineBytes) != 0) {
        std::memcpy(&before[at], &pool.area()[at], detail::kLineBytes);
        ++writes[line];
      }
    }
  }
  EXPECT_LE(std::ranges::max(writes), kMisses / 6);  // A lane has a sixteenth of them.
}

TEST(Lanes, AFullPoolGoesOnFromZerosOrFromAnyBytes) {
  constexpr unsigned kBuffers = 200;
  std::minstd_rand random;
  for (const unsigned values : {1U, 256U, 256U}) {
    BarePool pool(kBuffers);
    get_all(pool, 1000, kBuffers);
    std::ranges::generate(pool.area(), [&] { return static_cast<std::byte>(random() % values); });
    for (int pass = 0; pass < 6; ++pass) {
      get_all(pool, 0, kBuffers / 2);
    }
    get_all(pool, 2000, 4 * kBuffers);
    EXPECT_GE(get_all(pool, 0, kBuffers / 2), kBuffers / 2 * 95 / 100) << values;
    for (int pass = 0; pass < 12; ++pass) {  // No buffer has fallen out of both queues.
      get_all(pool, 5000, kBuffers * 9 / 10);
    }
    EXPECT_EQ(get_all(pool, 5000, kBuffers * 9 / 10), kBuffers * 9 / 10) << values;
  }
}

TEST(Lanes, AnExchangeCarriesTheQueue) {
  BarePool pool(64);
  get_all(pool, 0, 64);
  const BufferId in_main = pool.cached[0], on_probation = pool.cached[60];
  pool.client().swapped(in_main, on_probation);
  std::set<BufferId> used;
  for (std::uint32_t number = 100; number < 120; ++number) {
    used.insert(pool.load(number));
  }
  EXPECT_TRUE(used.contains(in_main));
  EXPECT_FALSE(used.contains(on_probation));
}

TEST(Lanes, TheFirstGetOfAPageThatWasReadAheadIsNoReuse) {
  BarePool pool(256);
  get_all(pool, 0, 256);
  for (std::uint32_t number = 1000; number < 2000; ++number) {
    pool.load(number, 0, true);
    if (number >= 1008) {
      ASSERT_TRUE(pool.get(number - 8));
    }
  }
  EXPECT_EQ(get_all(pool, 0, 240), 240U);
}

// Reads ahead until the policy names no victim, and returns how many pages that was.
std::uint32_t read_ahead(BarePool& pool, std::uint32_t first, std::uint32_t most) {
  std::uint32_t count = 0;
  while (count < most && pool.load(first + count, 0, true) != BUFMAP_NONE) {
    ++count;
  }
  return count;
}

TEST(Lanes, ReadingAheadStopsBeforeItEvictsItsOwnPages) {
  constexpr std::uint32_t kBuffers = 1000;
  for (const std::uint32_t used : {kBuffers, kBuffers / 10, 0U}) {
    for (const std::size_t ring : {0U, 32U}) {
      BarePool pool(kBuffers);
      for (int pass = 0; pass < 2; ++pass) {
        get_all(pool, 0, used);
      }
      ASSERT_EQ(pool.client().set_ring(pool, ring), Status::ok);
      const std::uint32_t count = read_ahead(pool, 5000, 2 * kBuffers);
      EXPECT_GE(count, std::max<std::size_t>(kBuffers - used, ring != 0 ? ring : kBuffers / 4));
      EXPECT_EQ(get_all(pool, 5000, count), count) << used << ' ' << ring;
    }
  }
}

TEST(Lanes, OtherMissesTakeFewOfThePagesThatWereReadAhead) {
  BarePool pool(1024);
  get_all(pool, 0, 1024);
  ASSERT_EQ(read_ahead(pool, 5000, 256), 256U);
  get_all(pool, 9000, 200);
  EXPECT_GE(get_all(pool, 5000, 256), 256U - 2 * 16);  // There are 16 lanes.
}

TEST(Lanes, PagesThatWereReadAheadInVainSpareTheWorkingSetAndLeaveInTime) {
  BarePool pool(1024);
  get_all(pool, 2000, 1024);
  for (int pass = 0; pass < 3; ++pass) {
    get_all(pool, 0, 512);
  }
  const std::uint32_t wasted = read_ahead(pool, 5000, 1024);
  get_all(pool, 9000, 2048);
  EXPECT_EQ(get_all(pool, 0, 512), 512U);
  EXPECT_EQ(pool.cached.lower_bound(5000), pool.cached.lower_bound(5000 + wasted));
}

TEST(Lanes, ItNamesNoVictimWhenAllArePinnedAndFindsTheOneThatIsNot) {
  BarePool pool(200);
  get_all(pool, 0, 200);
  for (BufferId buffer = 0; buffer < 200; ++buffer) {
    pool.descriptor(buffer).set(detail::pool::kWriter);
  }
  EXPECT_EQ(pool.load(1000), BUFMAP_NONE);
  pool.descriptor(197).clear(detail::pool::kWriter);
  EXPECT_EQ(pool.load(1000), 197);
}

TEST(Lanes, TheNextVictimsAreKnownAhead) {
  constexpr unsigned kBuffers = 512, kRounds = 40, kMissesInARound = 16;
  BarePool pool(kBuffers, 2);
  get_all(pool, 0, kBuffers);
  std::minstd_rand random;
  unsigned foreseen = 0;
  std::size_t lane = 0;
  for (unsigned round = 0; round < kRounds; ++round) {
    const std::vector<std::byte> before(pool.area().begin(), pool.area().end());
    std::set<BufferId> next;
    Forecast(pool, pool.client(1))
        .for_each_next_victim(
            lane,
            [&](BufferId buffer, BarePool::Word /*state*/) { return next.insert(buffer).second; },
            SIZE_MAX);
    ASSERT_TRUE(std::ranges::equal(before, pool.area()));
    ASSERT_LE(next.size(), kBuffers / 4);
    for (unsigned misses = 0; misses < kMissesInARound;) {
      const auto number = static_cast<std::uint32_t>(random() % (3UL * kBuffers));
      if (!pool.get(number)) {
        ++misses;
        foreseen += next.contains(pool.cached[number]);
      }
    }
  }
  EXPECT_GE(foreseen, kRounds * kMissesInARound * 97 / 100);
}

TEST(Lanes, ALookAheadCostsWhatItsBudgetAllows) {
  constexpr unsigned kLanes = 128, kBudget = 32;
  BarePool pool(kLanes * 64UL);
  get_all(pool, 0, kLanes * 64);
  std::size_t lane = 0;
  for (int round = 0; round < 2; ++round) {
    for (unsigned call = 1; call <= kLanes / kBudget; ++call) {
      std::set<BufferId> lanes;
      const auto visit = [&](BufferId buffer, BarePool::Word /*state*/) {
        lanes.insert(buffer / 64);
        return true;
      };
      EXPECT_EQ(Forecast(pool, pool.client()).for_each_next_victim(lane, visit, kBudget), kBudget);
      EXPECT_EQ(lanes.size(), kBudget);
    }
    get_all(pool, 100'000, kLanes);  // Each lane has a new front.
  }
}

TEST(Lanes, ALookAheadThatStopsGoesOnInTheSameLane) {
  BarePool pool(256);
  get_all(pool, 0, 256);
  std::size_t lane = 0;
  for (const BufferId stop : {128, 0}) {
    BufferId last = BUFMAP_NONE;
    Forecast(pool, pool.client())
        .for_each_next_victim(
            lane,
            [&](BufferId buffer, BarePool::Word /*state*/) {
              last = buffer;
              return buffer < stop;
            },
            SIZE_MAX);
    EXPECT_EQ(last / 64, 2);
  }
}

}  // namespace
}  // namespace bufmap::test
