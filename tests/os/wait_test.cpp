#include "os/wait.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "support/stepper.hpp"

namespace bufmap::test {
namespace {

using detail::DeathWatch;
using detail::Instant;

// Waiters that wake every millisecond of a simulated time, as under a stream of signals.
class DeathWatches : public testing::Test {
 protected:
  static constexpr int kPeriods = 100;

  // Returns how often each looked. Waiter i starts to wait at millisecond i.
  std::vector<int> run(std::vector<DeathWatch> watches) {
    Stepper clock(Instant{0});
    Instant last_look{0};
    std::vector<int> turns(watches.size());
    for (std::size_t tick = 0; clock.time < kPeriods * DeathWatch::kPeriod; ++tick) {
      clock.time += std::chrono::milliseconds(1);
      for (std::size_t i = 0; i < std::min(tick, watches.size()); ++i) {
        if (watches[i].is_my_turn()) {
          ++turns[i];
          gaps.push_back(clock.time - std::exchange(last_look, clock.time));
        }
      }
    }
    return turns;
  }

  DeathWatch::Looks looks{~0U - 3};  // It wraps.
  std::vector<Instant> gaps;
};

TEST_F(DeathWatches, AnyNumberOfWaitersLookAboutOnceInAPeriod) {
  run(std::vector(256, DeathWatch(looks)));
  ASSERT_FALSE(gaps.empty());
  EXPECT_GE(std::ranges::min(gaps), DeathWatch::kPeriod);
  EXPECT_LE(std::ranges::max(gaps), DeathWatch::kPeriod * 3 / 2);
}

TEST_F(DeathWatches, TheTurnPassesOn) {
  EXPECT_GT(std::ranges::min(run(std::vector(3, DeathWatch(looks)))), kPeriods / 10);
}

TEST_F(DeathWatches, OneWhoBarsOthersLeavesTheLooksToThem) {
  std::vector watches(2, DeathWatch(looks));
  watches[0].bar_others();
  EXPECT_EQ(run(watches)[0], 0);
}

TEST_F(DeathWatches, OneWhoBarsOthersLooksIfNobodyElseWaits) {
  std::vector watches(1, DeathWatch(looks));
  watches[0].bar_others();
  EXPECT_GT(run(watches)[0], kPeriods / 2);
}

}  // namespace
}  // namespace bufmap::test
