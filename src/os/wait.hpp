// How one client waits for another: a short spin, then a futex.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/deadline.hpp>
#include <bufmap/detail/os/seam.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <limits>
#include <optional>

namespace bufmap::detail {

inline constexpr int kAllSleepers = std::numeric_limits<int>::max();

// A spin of about the cost of a sleep and a wake-up. The clock measures it, because the length of a
// pause differs a hundredfold between processors.
class Spin {
 public:
  static constexpr Instant kBrief{20};
  // How long a newcomer that finds a lock taken stays away. That leaves the line with the client
  // that is getting work done, and costs a fraction of what a sleep would.
  static constexpr Instant kBackOff{1000};

  explicit Spin(Instant first_interval = kBrief) noexcept : interval_(first_interval) {}

  // Pauses, each time for twice as long. False once it is time to sleep instead.
  bool pause() noexcept {
    const Instant start = os::now();
    end_ = std::min(end_, start + kLength);
    if (start >= end_) {
      return false;
    }
    const Instant until = std::min(start + interval_, end_);
    do {
      os::pause();
    } while (os::now() < until);
    interval_ *= 2;
    return true;
  }

 private:
  static constexpr std::chrono::microseconds kLength{4};

  Instant end_ = kNever;
  Instant interval_;
};

inline bool has_passed(Instant deadline) noexcept {
  return deadline != kNever && os::now() >= deadline;
}

// As futex_wait, which alone would never time out on a word that keeps changing. When it returns
// false, it has consumed no wake-up.
inline bool sleep_on(const void* word, std::uint32_t expected, Instant deadline,
                     std::uint32_t mask = kAnyWaiter) noexcept {
  return !has_passed(deadline) && os::futex_wait(word, expected, deadline, mask);
}

// Spins until done(), and failing that sleeps once on `word`. First it calls announce(), which
// flags that a sleeper needs waking and returns the value to sleep on, or nothing if the word has
// changed. It may return early, and is false at the deadline.
template <class Done, class Announce>
bool spin_then_sleep(const void* word, Instant deadline, Done done, Announce announce) noexcept {
  for (Spin spin; spin.pause();) {
    if (done()) {
      return true;
    }
  }
  const std::optional<std::uint32_t> expected = announce();
  return !expected || sleep_on(word, *expected, deadline);
}

// It may return early.
inline void sleep_until(Instant deadline) noexcept {
  const std::uint32_t never_woken = 0;
  os::futex_wait(&never_woken, 0, deadline, kAnyWaiter);
}

// A bounded wait for a process that may wake nobody, because it may die or be stopped.
class Backoff {
 public:
  explicit Backoff(Timeout timeout) noexcept : deadline_(deadline_after(timeout)) {}

  // Sleeps, each time for longer, so that hundreds can wait. Returns false once the time is up.
  bool sleep() noexcept {
    if (has_passed(deadline_)) {
      return false;
    }
    sleep_until(std::min(deadline_, os::now() + nap_));
    nap_ = std::min<Instant>(2 * nap_, std::chrono::milliseconds(25));
    return true;
  }

 private:
  Instant deadline_;
  Instant nap_ = std::chrono::microseconds(100);
};

// Tells a waiter when to look for dead clients, so that all the waiters of a structure together
// look at most once in a period.
//
// A waiter notes the count of looks as its period starts. At the end it looks only if it can raise
// that same count. No time is shared, since clocks differ between namespaces and boots, and nothing
// is held, so a waiter may die anywhere. A period outlasts each sleep, or a stream of signals would
// put the look off for ever.
class DeathWatch {
 public:
  using Looks = Atomic<std::uint32_t>;  // Any value is valid.

  static constexpr std::chrono::milliseconds kPeriod{200};

  explicit DeathWatch(Looks& looks) noexcept : looks_(&looks) {}

  // For a waiter that keeps others out. It leaves the looks to them, if any are waiting.
  void bar_others() noexcept { bars_others_ = true; }

  // When to end the next sleep. Whoever looked last waits longer, so that the turn passes on: not
  // every process can judge every other.
  Instant deadline() noexcept {
    if (start_ == kNever) {
      seen_ = looks_->load(relaxed);
      start_ = os::now();
    }
    return start_ + kPeriod * (bars_others_ ? 6 : looked_ ? 5 : 4) / 4;
  }

  // Call it after each sleep that did not end the wait.
  bool is_my_turn() noexcept {
    if (!has_passed(deadline())) {
      return false;
    }
    start_ = kNever;
    return looked_ = looks_->compare_exchange(seen_, seen_ + 1, relaxed, relaxed);
  }

 private:
  Looks* looks_;
  Instant start_ = kNever;
  std::uint32_t seen_ = 0;
  bool looked_ = false, bars_others_ = false;
};

}  // namespace bufmap::detail
