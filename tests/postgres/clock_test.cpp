// The clock hand's runs, in a simulated cache beside one whose hand moves a position at a time.
#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "postgres/fake_freelist.hpp"

namespace bufmap::test::fake_freelist {
namespace {

// Replaces pages as StrategyGetBuffer does.
class Cache {
 public:
  Cache(uint32 buffers, uint32 pages) : buffers_(buffers), buffer_of_(pages, kNone) {}

  void read(uint32 page, const std::function<uint32()>& tick) {
    if (const uint32 found = buffer_of_[page]; found != kNone) {
      buffers_[found].usage = std::min(buffers_[found].usage + 1, 5U);
      return;
    }
    ++misses;
    uint32 victim = 0;
    do {
      victim = tick();
      ++ticks;
    } while (buffers_.at(victim).usage-- != 0);
    if (buffers_[victim].page != kNone) {
      buffer_of_[buffers_[victim].page] = kNone;
    }
    buffers_[victim] = {page, 1};
    buffer_of_[page] = victim;
  }

  uint32 misses = 0, ticks = 0;

 private:
  static constexpr uint32 kNone = UINT32_MAX;
  struct Buffer {
    uint32 page = kNone, usage = 0;
  };
  std::vector<Buffer> buffers_;
  std::vector<uint32> buffer_of_;
};

class ClockRuns : public testing::Test {
 protected:
  void SetUp() override { StrategyControl = &strategy; }

  void exit_backend(BufmapSweep& sweep) {
    if (const auto callback = strategy.at_exit.extract(&sweep)) {
      callback.mapped()(0, &sweep);
    }
    sweep = {};
  }

  static void reach_full_speed(BufmapSweep& sweep) {
    for (int tick = 0; tick < 2000; ++tick) {
      BufmapSweepTick(&sweep);
    }
  }

  Strategy strategy;
};

struct Load {
  const char* name;
  uint32 buffers, backends;
  uint32 burst;  // The reads that a backend makes before it goes idle or exits.
  bool exits;
  double most_writes;  // For each of the hand's writes in the server.
};

class ClockLoads : public ClockRuns, public testing::WithParamInterface<Load> {};

INSTANTIATE_TEST_SUITE_P(, ClockLoads,
                         testing::Values(Load{"Lone", 2048, 1, 1, false, 0.04},
                                         Load{"Busy", 16384, 16, 1, false, 0.06},
                                         Load{"FewestBuffers", 16, 200, 3, false, 1.5},
                                         Load{"ManyIdle", 128, 1000, 4, false, 1.5},
                                         Load{"Bursts", 1024, 500, 300, false, 0.3},
                                         Load{"ShortConnections", 2048, 1, 5, true, 1.5},
                                         Load{"LongConnections", 2048, 8, 200, true, 0.5}),
                         [](const auto& load) { return load.param.name; });

TEST_P(ClockLoads, KeepTheHitRateAndTheWritersEstimates) {
  constexpr uint32 kReads = 400'000;
  const Load load = GetParam();
  const uint32 pages = 8 * load.buffers;
  NBuffers = static_cast<int>(load.buffers);
  Cache plain(load.buffers, pages), in_runs(load.buffers, pages);
  std::vector<BufmapSweep> sweeps(load.backends);
  std::mt19937 random(1);
  uint32 hand = 0;
  for (uint32 burst = 0; burst < kReads / load.burst; ++burst) {
    BufmapSweep& sweep = sweeps[random() % load.backends];
    for (uint32 read = 0; read < load.burst; ++read) {
      const double skewed = std::pow(std::ldexp(static_cast<double>(random()), -32), 4);
      const auto page = static_cast<uint32>(skewed * pages);
      const uint32 misses = in_runs.misses;
      plain.read(page, [&] { return hand++ % load.buffers; });
      in_runs.read(page, [&] { return BufmapSweepTick(&sweep); });
      if (in_runs.misses != misses) {
        BufmapCountAllocation(&sweep);
      }
    }
    if (load.exits) {
      exit_backend(sweep);
    }
  }
  EXPECT_LT(in_runs.misses, 1.01 * plain.misses);
  EXPECT_LT(static_cast<double>(strategy.writes), load.most_writes * plain.ticks);

  // The writer divides the positions taken by the allocations, to learn how dense victims are.
  // What idle backends hold is swept later, and only what exits leave is lost.
  uint32 swept_or_held = in_runs.ticks;
  for (BufmapSweep& sweep : sweeps) {
    EXPECT_LT(sweep.unreported, uint32{BUFMAP_LONGEST_RUN});
    swept_or_held += sweep.left;
    exit_backend(sweep);
  }
  EXPECT_GE(positions_taken(), swept_or_held);
  EXPECT_LE(positions_taken(), (load.exits ? 1.07 : 1) * swept_or_held);
  EXPECT_EQ(strategy.numBufferAllocs.load(relaxed), in_runs.misses);
}

TEST_F(ClockRuns, ALoneBackendKeepsTheServersOrder) {
  for (const uint32 buffers : {16U, 17U, 1000U}) {
    Strategy fresh;
    StrategyControl = &fresh;
    NBuffers = static_cast<int>(buffers);
    BufmapSweep sweep{};
    for (uint32 tick = 0; tick < 5000; ++tick) {
      ASSERT_EQ(BufmapSweepTick(&sweep), tick % buffers);
      ASSERT_EQ(positions_taken(), tick + 1 + sweep.left);
      ASSERT_LT(fresh.nextVictimBuffer.load(relaxed), buffers);
    }
  }
}

// The background writer cleans ahead of the hand, so the sweep must not trail far behind it.
TEST_F(ClockRuns, ManyBackendsInFewBuffersReturnToTheServersOrder) {
  constexpr uint32 kBuffers = 1024, kBackends = 200;
  NBuffers = kBuffers;
  std::vector<BufmapSweep> sweeps(kBackends);
  std::ranges::for_each(sweeps, reach_full_speed);
  for (uint32 tick = 0; tick < 300 * kBackends; ++tick) {
    BufmapSweepTick(&sweeps[tick % kBackends]);
  }
  for (BufmapSweep& sweep : sweeps) {
    const uint32 hand = positions_taken() % kBuffers;
    ASSERT_EQ(BufmapSweepTick(&sweep), hand);
  }
}

TEST_F(ClockRuns, ASweepSeesEveryBufferBeforeItCallsThemAllPinned) {
  NBuffers = 1024;
  BufmapSweep idle{}, other{};
  reach_full_speed(idle);
  ASSERT_GT(idle.left, 0U);
  reach_full_speed(other);
  std::vector<bool> seen(1024);
  for (int tries = BufmapSweepLimit(&idle); tries > 0; --tries) {
    seen[BufmapSweepTick(&idle)] = true;
  }
  EXPECT_EQ(std::ranges::count(seen, false), 0);
}

TEST_F(ClockRuns, AllocationsFromTheFreeListAreReported) {
  NBuffers = 1024;
  BufmapSweep fresh{}, busy{};
  BufmapCountAllocation(&fresh);
  EXPECT_EQ(strategy.numBufferAllocs.exchange(0, relaxed), 1U);
  reach_full_speed(busy);
  for (int allocation = 0; allocation < 1000; ++allocation) {
    BufmapCountAllocation(&busy);
  }
  EXPECT_GT(strategy.numBufferAllocs.load(relaxed), 1000U - BUFMAP_LONGEST_RUN);
}

}  // namespace
}  // namespace bufmap::test::fake_freelist
