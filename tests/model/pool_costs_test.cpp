// What the pool's upkeep costs, in atomic steps. None may grow with the pool.
#include <bufmap/slru.hpp>

#include <gtest/gtest.h>

#include <chrono>
#include <deque>
#include <functional>
#include <semaphore>
#include <thread>

#include "pool/instance.hpp"
#include "support/clients.hpp"
#include "support/fake_storage.hpp"
#include "support/files.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"
#include "support/stepper.hpp"

namespace bufmap::test {
namespace {

using namespace std::chrono_literals;
using detail::Instant;
using detail::PoolClient;
using detail::SharedPool;

constexpr std::uint32_t kSmall = 2'000, kLarge = 20'000;

constexpr Tag block(std::uint32_t number, std::uint32_t relation = 1) {
  return {1, 2, relation, 0, number};
}

// It keeps nothing. The first relation's writes fail while it is full.
struct BlankDisk : FakeStorage {
  BlankDisk() : FakeStorage(512, 1U << 30) {
    write = [this](const Tag& tag, auto /*page*/) {
      ++writes;
      during_write();
      return is_full && tag.relation == 1 ? Status::no_space : Status::ok;
    };
  }

  bool is_full = false;
  unsigned writes = 0;
  std::function<void()> during_write = [] {};
};

struct Cost {
  unsigned steps, changes, system_calls, wakeups;
};

// The clock moves only in a sleep, which nobody ends early.
Cost cost_of(const std::function<void()>& work) {
  Stepper stepper(1ns);
  stepper.time = 1s;
  stepper.judge = [](detail::ProcessId) { return false; };
  work();
  return {stepper.accesses(), stepper.writes(), stepper.sleeps + stepper.verdicts, stepper.wakes};
}

struct Scene {
  explicit Scene(std::uint32_t buffers) : config{buffers, 8, 512} {}

  void get(const Tag& tag, bool dirties = false) {
    bufmap_page pin{};
    ASSERT_EQ(client.get(tag, LockMode::exclusive, pin), Status::ok);
    if (dirties) {
      client.set_log_position(pin, tag.block + 1);
    }
    client.release(pin);
  }
  void get_all(std::uint32_t count, std::uint32_t relation, bool dirties = false) {
    for (std::uint32_t number = 0; number < count; ++number) {
      get(block(number, relation), dirties);
    }
  }
  const Cost& measure(const std::function<void()>& work) {
    return costs.emplace_back(cost_of(work));
  }

  BufferPool::Config config;
  SharedMemory memory{*SharedPool::bytes(config)};
  SharedPool pool = *SharedPool::create(memory.span(), config);
  BlankDisk disk;
  PoolClient client{*PoolClient::attach(pool, make_storage(disk))};
  std::deque<Cost> costs;
};

// `unsigned cost(Scene&)` must be at most half as much again in a pool ten times as large.
void expect_no_growth(const std::function<unsigned(Scene&, std::uint32_t buffers)>& cost) {
  Scene small(kSmall), large(kLarge);
  const unsigned usual = cost(small, kSmall);
  EXPECT_GT(usual, 0U);
  EXPECT_LE(cost(large, kLarge), usual * 3 / 2);
}

// Changes a page of a new relation, flushes the fork and drops it.
const Cost& use_briefly(Scene& scene) {
  scene.get(block(0), true);
  return scene.measure([&] {
    ASSERT_EQ(scene.client.flush(Range::fork(block(0))), Status::ok);
    ASSERT_EQ(scene.client.drop(Range::relation(block(0))), Status::ok);
  });
}

TEST(PoolCosts, ASmallFlushAndDropCostTheSameInAnyPool) {
  Scene small(100), large(kLarge);
  EXPECT_GT(use_briefly(small).steps, 0U);
  EXPECT_EQ(use_briefly(large).steps, small.costs[0].steps);
}

TEST(PoolCosts, IdleProcessesAddNothingToAFlushOrADrop) {
  Scene scene(8);
  const auto measure = [&] {
    const Cost& brief = use_briefly(scene);
    const Cost& whole = scene.measure([&] { EXPECT_EQ(scene.client.flush(), Status::ok); });
    return std::pair(brief.steps + whole.steps, brief.system_calls + whole.system_calls);
  };
  measure();  // The first use sets the extent.
  const auto alone = measure();
  std::deque<Child> idle;
  while (idle.size() < 4) {
    idle.emplace_back([&] {
      const PoolClient own(*PoolClient::attach(scene.pool, make_storage(scene.disk)));
      pause();
    });
  }
  while (scene.pool.stats().clients < 5) {
    std::this_thread::yield();
  }
  EXPECT_EQ(measure(), alone);
}

TEST(PoolCosts, FlushesAndTheOldestPositionFollowTheDirtyPages) {
  expect_no_growth([](Scene& scene, std::uint32_t buffers) {
    scene.get_all(buffers / 32, 2, true);  // Few enough to be looked up.
    scene.get_all(buffers - buffers / 32, 1, true);
    EXPECT_EQ(scene.client.flush(), Status::ok);
    EXPECT_EQ(*scene.client.oldest_log_position(), 0U);  // It finds that all are clean again.
    unsigned steps = 0;
    for (const std::optional<Range>& range :
         {std::optional<Range>(), std::optional(Range::relation(block(0, 2)))}) {
      scene.get(block(40, 2), true);
      const Cost& cost = scene.measure([&] {
        EXPECT_EQ(*scene.client.oldest_log_position(), 41U);
        EXPECT_EQ(scene.client.flush(range), Status::ok);
      });
      EXPECT_EQ(scene.pool.stats().dirty, 0U);
      steps += cost.steps;
    }
    return steps;
  });
}

TEST(PoolCosts, ASmallRangesFlushIgnoresOtherDirtyPages) {
  expect_no_growth([](Scene& scene, std::uint32_t buffers) {
    scene.get_all(50, 2, true);
    scene.get_all(buffers - 50, 1, true);
    const Range range = Range::relation(block(0, 2));
    return scene.measure([&] { EXPECT_EQ(scene.client.flush(range), Status::ok); }).steps;
  });
}

TEST(PoolCosts, OnlyOneFlushLooksAtADirtyTemporaryPage) {
  expect_no_growth([](Scene& scene, std::uint32_t buffers) {
    Storage storage = make_storage(scene.disk);
    StorageExtensions extensions{};
    extensions.read = storage.read;
    extensions.write = storage.write;
    extensions.is_temporary = [](void* /*context*/, const Tag* /*fork*/) { return 1; };
    EXPECT_EQ(set_extensions(storage, &extensions), Status::ok);
    PoolClient flusher(*PoolClient::attach(scene.pool, storage));
    scene.get_all(buffers, 1, true);
    EXPECT_EQ(flusher.flush(), Status::ok);
    EXPECT_EQ(scene.disk.writes, 0U);
    return scene.measure([&] { EXPECT_EQ(flusher.flush(), Status::ok); }).steps;
  });
}

TEST(PoolCosts, SteadyWritesAndEvictionsOnlyReadTheDirtySet) {
  Scene scene(kSmall);
  scene.get_all(kSmall, 1, true);
  const Memory set = scene.memory.span().subspan(
      SharedPool::plan(scene.config, scene.pool.header->pages_shift).dirty,
      detail::pool::DirtySet::bytes(kSmall));
  unsigned reads = 0, writes = 0;
  Stepper stepper;
  stepper.before_access = [&](Step step, const Access& access) {
    const auto* word = static_cast<const std::byte*>(access.address);
    (step == Step::load ? reads : writes) += word >= set.data() && word <= &set.back() ? 1U : 0U;
  };
  scene.get_all(kSmall, 2, true);
  EXPECT_GE(reads, kSmall);
  EXPECT_EQ(writes, 0U);
}

TEST(PoolCosts, AnIdleCleanerSleeps) {
  expect_no_growth([](Scene& scene, std::uint32_t buffers) {
    scene.get_all(buffers - 1, 1);
    std::size_t written = 0;
    const auto clean_for_a_while = [&] {
      EXPECT_EQ(scene.client.clean(16, written, detail::deadline_after(3s)), Status::ok);
    };
    scene.get(block(buffers - 1), true);
    scene.measure(clean_for_a_while);
    EXPECT_EQ(written, 1U);
    EXPECT_LT(scene.measure(clean_for_a_while).system_calls, 16U);  // Its naps grow longer.
    const Cost& cost = scene.measure(clean_for_a_while);
    EXPECT_EQ(cost.system_calls, 3U);
    return cost.steps;
  });
}

TEST(PoolCosts, OnlyADirtyVictimWakesASleepingCleanerAndOnlyOnce) {
  Scene scene(kSmall);
  scene.get_all(kSmall, 1);
  std::size_t written = 0;
  scene.measure(
      [&] { static_cast<void>(scene.client.clean(1, written, detail::deadline_after(1s))); });
  EXPECT_EQ(scene.measure([&] { scene.get_all(kSmall, 2); }).wakeups, 0U);
  EXPECT_EQ(scene.measure([&] { scene.get_all(kSmall, 3, true); }).wakeups, 1U);
}

TEST(PoolCosts, ACleanerThatSleepsWithNoDeadlineLearnsThatThePoolHasEnded) {
  Scene scene(8);
  Stepper stepper(1ns);
  stepper.time = 1s;
  stepper.before_sleep = [&](Instant) {
    scene.pool.header->abandoned.store(stepper.time > 5s ? 1 : 0, detail::relaxed);
  };
  std::size_t written = 0;
  EXPECT_EQ(scene.client.clean(1, written, detail::kNever), Status::client_died);
}

TEST(PoolCosts, AMissFindsTheOneFreeBufferAtOnce) {
  const auto cost = [](std::uint32_t buffers) {
    Scene scene(buffers);
    scene.get_all(buffers + 1, 1);
    unsigned steps = 0;
    for (std::uint32_t i = 0; i < 16; ++i) {
      EXPECT_EQ(scene.client.forget(Range::blocks(block(i * 999), i * 999)), Status::ok);
      steps += scene.measure([&] { scene.get_all(2, 2 + i); }).steps;
    }
    EXPECT_EQ(scene.pool.stats().used, buffers);
    return steps;
  };
  EXPECT_LE(cost(280'000), cost(28'000) * 5 / 4);  // The larger has more words than groups.
}

TEST(PoolCosts, AnSlrusTruncationFollowsItsPagesAndAFlushLocksNoCleanBank) {
  const auto cost = [](std::size_t buffers) {
    const TempDirectory directory;
    Placed<Slru> slru({directory.c_str(), buffers, 512});
    Slru::Client client = *slru->attach();
    EXPECT_EQ(client.truncate(6400), Status::ok);
    EXPECT_TRUE(client.zero(6400));
    EXPECT_TRUE(client.zero(6432));
    const Cost flush = cost_of([&] { EXPECT_EQ(client.flush(), Status::ok); });
    const Cost truncation = cost_of([&] {
      EXPECT_EQ(client.truncate(6432), Status::ok);
      EXPECT_EQ(client.read(6400, 0, {}), Status::no_such_page);
    });
    return std::pair(flush.changes, truncation.steps);
  };
  EXPECT_EQ(cost(10'240), cost(1024));
}

// The two take turns. Whenever the flusher sleeps, the rival runs until it is in its next write of
// the page, or must wait.
TEST(PoolCosts, AFlushLosesAPageOnlyAFewTimesToARivalThatKeepsFlushingIt) {
  struct Player {
    void pass() {
      other->turn.release();
      turn.acquire();
    }
    unsigned play(const std::function<void()>& work) {
      Stepper stepper(1ns);
      stepper.time = 1s;
      stepper.is_woken = true;
      stepper.before_sleep = [this](Instant) { pass(); };
      work();
      return stepper.sleeps + stepper.verdicts;
    }
    std::binary_semaphore turn{0};
    Player* other = nullptr;
  } flusher, rival;
  flusher.other = &rival;
  rival.other = &flusher;
  Scene scene(8);
  bool is_done = false;
  scene.disk.during_write = [&] { is_done ? void() : rival.pass(); };
  const std::jthread thread([&] {
    rival.play([&] {
      for (int round = 0; round < 50 && !is_done; ++round) {
        scene.get(block(0), true);
        EXPECT_EQ(scene.client.flush(), Status::ok);
      }
    });
    flusher.turn.release();
  });
  BlankDisk own_disk;
  flusher.turn.acquire();
  PoolClient client(*PoolClient::attach(scene.pool, make_storage(own_disk)));
  EXPECT_EQ(flusher.play([&] { EXPECT_EQ(client.flush(), Status::ok); }), 3U);
  is_done = true;
  rival.turn.release();
}

TEST(PoolCosts, AMissBesideAFullDiskDoesBoundedWork) {
  for (const bool dirties : {false, true}) {
    expect_no_growth([&](Scene& scene, std::uint32_t buffers) {
      constexpr std::uint32_t kMisses = 50;
      scene.disk.is_full = true;
      scene.get_all(buffers - 2, 1, true);
      scene.get_all(2, 3, dirties);
      scene.get_all(2, 4, dirties);  // Somebody must find those two buffers once.
      scene.disk.writes = 0;
      const Cost& cost = scene.measure([&] { scene.get_all(kMisses, 2, dirties); });
      EXPECT_LE(scene.disk.writes, 2 * kMisses);
      return cost.steps;
    });
  }
}

TEST(PoolCosts, AMissBesideADropDoesBoundedWorkAndNeverWaits) {
  expect_no_growth([](Scene& scene, std::uint32_t buffers) {
    scene.get_all(buffers - 2, 1);
    scene.get_all(2, 3);
    scene.disk.drop = [&](const Range&) {
      // A wait would never end.
      scene.measure([&] { scene.get_all(2, 4); });
      scene.measure([&] { scene.get_all(50, 2); });
      return Status::ok;
    };
    PoolClient dropper(*PoolClient::attach(scene.pool, make_storage(scene.disk)));
    EXPECT_EQ(dropper.drop(Range::relation(block(0))), Status::ok);
    EXPECT_EQ(scene.pool.counters().io_waits, 0U);
    return scene.costs.back().steps;
  });
}

}  // namespace
}  // namespace bufmap::test
