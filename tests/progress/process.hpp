// A simulated process that can be frozen or killed ahead of any one of its atomic steps.
//
// While it is frozen the other processes run further down the same stack, so a test is
// deterministic and needs no threads. A process that waits for another could never be released: it
// ends the program, as does one that takes far more steps than its work needs.
#pragma once

#include <bufmap/detail/os/fatal.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <csetjmp>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "support/stepper.hpp"

namespace bufmap::test {

// These exist only under LeakSanitizer.
[[gnu::weak]] void disable_leak_check() __asm__("__lsan_disable");
[[gnu::weak]] void enable_leak_check() __asm__("__lsan_enable");

inline constexpr unsigned kNoStep = std::numeric_limits<unsigned>::max();

struct Fate {
  unsigned frozen_at = kNoStep;
  std::function<void()> meanwhile = {};
  unsigned killed_at = kNoStep;
  bool sleeps = false;  // Then a timed wait is no failure, and its time passes at once.
};

class Process {
 public:
  // Returns how many steps `body` took. A killed body is not unwound.
  static unsigned run(const std::function<void()>& body, const Fate& fate = {}) {
    Process process(fate);
    process.live(body);
    return process.stepper_.accesses();
  }

  // The process ends without giving up what `body` took.
  static void run_and_die(const std::function<void()>& body) {
    const std::size_t id = dead.size();
    run(body);
    dead[id] = true;
  }

 private:
  static constexpr unsigned kStepLimit = 200'000;

  explicit Process(const Fate& fate) : fate_(fate) {
    dead.push_back(false);
    stepper_.process = detail::ProcessId{id_};
    stepper_.judge = [](detail::ProcessId other) -> bool {
      return dead.at(static_cast<std::uint64_t>(other));
    };
    stepper_.before_access = [this](Step, const Access&) { meet_fate(stepper_.accesses() - 1); };
    stepper_.before_sleep = [this](detail::Instant deadline) {
      if (!fate_.sleeps || deadline == detail::kNever) {
        detail::fatal("a client waits for another");
      }
    };
  }

  // A real process's memory ends with it, so what a killed body has allocated is no leak.
  void live(const std::function<void()>& body) {
    const bool ignore_leaks = &disable_leak_check != nullptr && fate_.killed_at != kNoStep;
    if (ignore_leaks) {
      disable_leak_check();
    }
    run_until_killed(body);
    if (ignore_leaks) {
      enable_leak_check();
    }
  }

  void run_until_killed(const std::function<void()>& body) {
    if (setjmp(death_) == 0) {
      body();
    }
  }

  void meet_fate(unsigned step) {
    if (step == fate_.frozen_at) {
      run(fate_.meanwhile);
    }
    if (step >= fate_.killed_at) {
      dead[id_] = true;
      std::longjmp(death_, 1);
    }
    if (step == kStepLimit) {
      detail::fatal("a client makes no progress");
    }
  }

  static inline std::vector<bool> dead{false};  // By id, and no process has 0.

  const Fate& fate_;
  const std::uint64_t id_ = dead.size();
  Stepper stepper_{std::chrono::microseconds(1)};
  std::jmp_buf death_{};
};

// Calls attempt(first), attempt(first + stride) and so on. An attempt returns how many steps its
// victim took, so the last one is that in which the victim finished undisturbed.
inline void for_each_step(const std::function<unsigned(unsigned)>& attempt, unsigned first = 0,
                          unsigned stride = 1) {
  for (unsigned step = first; attempt(step) > step && !testing::Test::HasFailure();) {
    step += stride;
  }
}

}  // namespace bufmap::test
