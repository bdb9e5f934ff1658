// Many client processes that work until a deadline, while some stall and some are killed.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "support/clients.hpp"
#include "support/preemption.hpp"
#include "support/scale.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {

inline constexpr unsigned kCrowd = kSlowBuild ? 32 : 256;

struct Noticeboard {
  struct alignas(128) Count {
    std::atomic<std::uint64_t> value;
  };

  std::atomic<bool> open, closed;
  std::atomic<bool> stall_wanted;
  std::atomic<unsigned> doomed{kCrowd};
  std::atomic<std::int64_t> longest_round;  // In milliseconds.
  std::array<Count, kCrowd> rounds;
};

// Who is killed, and when. Only lock-free clients get a timer, whose signals would make up for a
// lost wake-up.
enum class Deaths { none, lock_free, of_readers, at_rest };

// One process's turn as the client `name`, from the start or from its predecessor's death.
class Shift {
 public:
  Shift(Noticeboard& board, unsigned name, unsigned seed)
      : board_(board), name_(name), random_(seed) {}

  unsigned name() const { return name_; }
  unsigned below(unsigned limit) { return static_cast<unsigned>(random_() % limit); }

  static bool only_reads(unsigned name) { return name % 4 != 0; }
  bool only_reads() const { return only_reads(name_); }

  // Call it with a lock held. Now and then it outlasts a look for dead clients.
  void may_stall() {
    if (board_.stall_wanted && board_.stall_wanted.exchange(false)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
    }
  }
  void may_die_at_rest() {
    if (unsigned doomed = name_; board_.doomed.compare_exchange_strong(doomed, kCrowd)) {
      raise(SIGKILL);
    }
  }

  // Counts a round of work. False at the end, or after a failure.
  bool goes_on() {
    time_round();
    // The first always runs, so that no client gets away with doing nothing.
    return board_.rounds[name_].value++ == 0 || !(board_.closed || testing::Test::HasFailure());
  }

 private:
  void time_round() {
    const auto now = std::chrono::steady_clock::now();
    const std::int64_t length =
        (now - std::exchange(round_start_, now).value_or(now)) / std::chrono::milliseconds(1);
    for (std::int64_t seen = board_.longest_round;
         seen < length && !board_.longest_round.compare_exchange_weak(seen, length);) {
    }
  }

  Noticeboard& board_;
  unsigned name_;
  std::minstd_rand random_;
  std::optional<std::chrono::steady_clock::time_point> round_start_;
};

// Lasts BUFMAP_SOAK_SECONDS.
inline void run_crowd(Deaths deaths, const std::function<void(Shift&)>& work) {
  using Clock = std::chrono::steady_clock;
  const char* setting = std::getenv("BUFMAP_SOAK_SECONDS");
  const std::chrono::duration<double> length(setting != nullptr ? std::stod(setting) : 0.3);

  const Shared<Noticeboard> board;
  std::mt19937 random(static_cast<unsigned>(testing::UnitTest::GetInstance()->random_seed()));
  std::vector<std::optional<Child>> children(kCrowd);
  const auto start = [&](unsigned name) {
    Shift shift(*board, name, static_cast<unsigned>(random()));
    children[name].emplace([&] {
      while (!board->open) {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      }
      std::optional<Preemption> preemption;
      if (deaths == Deaths::lock_free) {
        preemption.emplace();
      }
      work(shift);
    });
  };
  for (unsigned name = 0; name < kCrowd; ++name) {
    start(name);
  }
  board->open = true;

  unsigned kills = 0;
  const auto end = Clock::now() + length;
  for (unsigned turn = 0; Clock::now() < end; ++turn) {
    if (turn % 50 == 0) {
      board->stall_wanted = true;
    }
    const auto stopped = static_cast<unsigned>(random() % kCrowd);
    children[stopped]->stop();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const auto name = static_cast<unsigned>(random() % kCrowd);
    if (deaths != Deaths::none && (deaths != Deaths::of_readers || Shift::only_reads(name))) {
      if (deaths == Deaths::at_rest) {
        children[stopped]->resume();
        board->doomed = name;
      } else {
        children[name]->kill();
      }
      EXPECT_EQ(children[name]->wait(), SIGKILL) << "it had already failed";
      start(name);
      ++kills;
    }
    children[stopped]->resume();  // Or its successor, to no effect.
  }
  board->closed = true;

  std::uint64_t rounds = 0;
  for (unsigned name = 0; name < kCrowd; ++name) {
    EXPECT_TRUE(children[name]->succeeded()) << "wait status " << children[name]->wait();
    rounds += board->rounds[name].value;
  }
  std::printf("[   SOAK   ] %u clients, %ju rounds, %u kills, longest round %jd ms\n", kCrowd,
              std::uintmax_t{rounds}, kills, std::intmax_t{board->longest_round});
}

}  // namespace bufmap::test
