// What the library promises of its cache traffic. The counts are deterministic.
#include "coherence/model.hpp"
#include "procarray/contenders.hpp"

#include <gtest/gtest.h>

#include <chrono>
#include <set>

namespace bufmap::bench::coherence {
namespace {

class Traffic : public testing::TestWithParam<const char*> {
 protected:
  static Machine machine(unsigned clients) {
    return Machine::of(GetParam(), numa::ClientPolicy::scatter, clients);
  }

  static Outcome of(const char* load, const char* contender, unsigned clients,
                    std::uint64_t accesses = 100'000) {
    return simulate(machine(clients), *find_contender(load, contender).make(clients), {accesses});
  }

  // A line that this core wrote last needs no transfer. That luck runs out as cores are added.
  static double chance_of_another_core(unsigned clients) {
    std::set<unsigned> cores;
    for (const Placement& placement : machine(clients).clients) {
      cores.insert(placement.core);
    }
    return 1 - 1 / static_cast<double>(cores.size());
  }
};

TEST_P(Traffic, LookupsWriteNothingAndTransferNothing) {
  for (const char* load : {"lookups", "hot"}) {
    const Outcome outcome = of(load, "bufmap", 256);
    EXPECT_GT(outcome.operations, 5000U);
    EXPECT_EQ(outcome.lines_written, 0);
    EXPECT_EQ(outcome.transfers(), 0);
  }
  EXPECT_GT(of("lookups", "dynahash128", 256).transfers(), 1);
}

TEST_P(Traffic, TransfersPerInsertOrEraseDoNotGrowFrom16To256Clients) {
  const Contender table = find_contender("churn", "bufmap", 1 << 17);
  const Outcome few = simulate(machine(16), *table.make(16), {1 << 22});
  const Outcome many = simulate(machine(256), *table.make(256), {1 << 22});
  EXPECT_GT(few.transfers(), 1);
  // The 2% is for operations that meet in a line by chance. It shrinks as the table grows.
  EXPECT_LE(many.transfers() / chance_of_another_core(256),
            1.02 * few.transfers() / chance_of_another_core(16));
  EXPECT_LT(many.hottest.at(0).transfers, 0.005) << many.hottest.at(0).name;
}

TEST_P(Traffic, NoLineIsHotWhenAllClientsLoadNeighbouringBlocks) {
  const Outcome outcome = of("neighbours", "bufmap", 256, 1 << 20);
  EXPECT_GT(outcome.transfers(), 1);
  EXPECT_LT(outcome.hottest.at(0).transfers, 0.005) << outcome.hottest.at(0).name;
}

TEST_P(Traffic, ReadersOfTheScalableLockTransferNothing) {
  const Outcome outcome = of("readers", "scalable", 256);
  EXPECT_EQ(outcome.lines_written, 1);
  EXPECT_EQ(outcome.transfers(), 0);
}

TEST_P(Traffic, ReadersOfTheCompactLockNeverRetry) {
  EXPECT_LE(of("readers", "compact", 256).transfers(), 2.01);
}

TEST_P(Traffic, NoLineIsHotWhenEveryPageIsInThePool) {
  // Transfers grow as clients come back to pages, so the run has a fixed number of transactions.
  const Outcome outcome =
      simulate(machine(256), *find_contender("cached", "bufmap").make(256), {.operations = 5500});
  EXPECT_LT(outcome.hottest.at(0).transfers, 0.01) << outcome.hottest.at(0).name;
  EXPECT_LT(outcome.transfers(), 3);  // The leaf's descriptor and the heap page's.

  const HotLine counted = of("cached", "bufmap_never_hot", 256).hottest.at(0);
  EXPECT_TRUE(counted.name.starts_with("root page's descriptor")) << counted.name;
  EXPECT_GT(counted.transfers, 1);
}

// A transaction has nearly three misses.
TEST_P(Traffic, NoLineIsHotWhenPagesAreEvicted) {
  for (const HotLine& line : of("evicting", "bufmap", 256, 1 << 20).hottest) {
    EXPECT_LT(line.transfers, 0.15) << line.name;
  }
}

TEST_P(Traffic, SnapshotsTransferNothingWhileNoTransactionEnds) {
  const Outcome outcome = of("snapshots", "bufmap", 256);
  EXPECT_GT(outcome.operations, 5000U);
  EXPECT_EQ(outcome.lines_written, 1);  // The backend's own xmin.
  EXPECT_EQ(outcome.transfers(), 0);
  EXPECT_GT(of("snapshots", "dense", 256, 400'000).transfers(), 1);
}

// Every backend gets an xid at leisure, and all commit at one moment, as after a flush of the log.
class FlushedTogether : public Workload {
 public:
  Operation client(unsigned /*index*/) override {
    return [session = std::make_shared<LazyContender::Session>(array_)] {
      constexpr std::chrono::milliseconds kBetweenFlushes{50};
      compute(2e6);
      session->begin();
      const Xid xid = session->assign_xid();
      const std::uint32_t never_woken = 0;
      const detail::Instant flush = (detail::os::now() / kBetweenFlushes + 1) * kBetweenFlushes;
      detail::os::futex_wait(&never_woken, 0, flush, detail::kAnyWaiter);
      session->commit();
      return xid != kNoXid;
    };
  }
  std::vector<Region> regions() const override { return {}; }

 private:
  LazyContender array_{256};
};

// A commit that takes the lock by itself writes ten lines.
TEST_P(Traffic, CommitsThatMeetLeaveTheArrayToOneOfThem) {
  FlushedTogether workload;
  const Outcome outcome = simulate(machine(256), workload, {.operations = 1024});
  RecordProperty("traffic", describe("commits", "bufmap", 256, outcome));
  EXPECT_LT(outcome.lines_written, 7);
}

TEST_P(Traffic, SlruHitsWriteNothingAndTransferNothing) {
  const Outcome outcome = of("newest_page", "bufmap", 256);
  EXPECT_GT(outcome.operations, 5000U);
  EXPECT_EQ(outcome.lines_written, 0);
  EXPECT_EQ(outcome.transfers(), 0);
  EXPECT_GT(of("newest_page", "bufmap_locked", 256).transfers(), 0.5);
}

INSTANTIATE_TEST_SUITE_P(Layouts, Traffic, testing::Values("power8", "xeon-5220"));

}  // namespace
}  // namespace bufmap::bench::coherence
