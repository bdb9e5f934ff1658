#include "os/wait.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace bufmap::test {
namespace {

// Otherwise a stream of signals would put the check for a dead client off for ever.
TEST(DeathWatch, ASleepThatEndsEarlyKeepsItsDeadlineUntilTheCheck) {
  detail::DeathWatch watch;
  std::vector<detail::Instant> deadlines;
  const auto interrupted = [&](detail::Instant until) { return deadlines.push_back(until), true; };
  const auto check = [] { return Status::client_died; };
  for (int sleeps = 0; sleeps < 1000 && watch.wait(interrupted, check) == Status::ok; ++sleeps) {
  }
  EXPECT_EQ(deadlines.front(), deadlines.back());
}

}  // namespace
}  // namespace bufmap::test
