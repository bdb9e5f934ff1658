// The clock hand of src/postgres/bufmap_clock.h, with runs that end passes at the same time.
#include <array>

#include "model/checker.hpp"
#include "postgres/fake_freelist.hpp"

namespace bufmap::test::fake_freelist {
namespace {

constexpr uint32 kBuffers = 4, kStart = 3, kRun = 3;

TEST(PostgresClockModel, EachPositionGoesToOneBackendAndTheWriterSeesNoStepBack) {
  model::check(model::bounded(2, 1), [] {
    Strategy strategy;
    StrategyControl = &strategy;
    NBuffers = kBuffers;
    strategy.nextVictimBuffer.store(kStart, relaxed);
    std::array<uint32, kBuffers> visits{};
    const auto backend = [&] {
      BufmapSweep sweep{};
      sweep.streak = kRun * BUFMAP_STREAK_PER_POSITION;
      sweep.reports_at_exit = true;
      for (uint32 tick = 0; tick < kRun; ++tick) {
        ++visits.at(BufmapSweepTick(&sweep));
      }
    };
    const auto writer = [] {
      const uint32 earlier = positions_taken(), later = positions_taken();
      model::require(kStart <= earlier && earlier <= later && later <= kStart + 2 * kRun,
                     "the background writer saw the hand where it never was");
    };
    model::run({backend, backend, writer});
    EXPECT_EQ(visits, (std::array<uint32, kBuffers>{2, 1, 1, 2}));
    EXPECT_EQ(positions_taken(), kStart + 2 * kRun);
    EXPECT_LT(strategy.nextVictimBuffer.load(relaxed), kBuffers);
  });
}

}  // namespace
}  // namespace bufmap::test::fake_freelist
