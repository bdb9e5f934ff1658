// Counts the library's steps on the calling thread, and lets a test act ahead of each.
#pragma once

#include <bufmap/detail/os/deadline.hpp>
#include <bufmap/detail/os/fatal.hpp>

#include <algorithm>
#include <functional>
#include <optional>

#include "observer/observer.hpp"

namespace bufmap::test {

using Step = detail::Observer::Step;
using Access = detail::Observer::Access;

struct StepCounts {
  unsigned writes() const { return stores + modifies; }
  unsigned accesses() const { return loads + writes(); }

  unsigned loads = 0, stores = 0, modifies = 0;
  unsigned seq_cst_loads = 0, additions = 0;  // Among those.
  unsigned seq_cst_fences = 0, sleeps = 0, wakes = 0, verdicts = 0;
};

// It observes its thread for as long as it lives, in a program that links bufmap_observed.
class Stepper final : public StepCounts, private detail::Observer {
 public:
  Stepper() = default;
  // Simulates time: each reading of the clock adds `tick`, and a sleep passes at once.
  explicit Stepper(detail::Instant tick) : tick_(tick) {}

  std::function<void(Step, const Access&)> before_access = [](Step, const Access&) {};
  std::function<void(detail::Instant deadline)> before_sleep = [](detail::Instant) {};
  std::function<void()> before_wake = [] {};
  // Says whether a process is dead, or leaves that to the system.
  std::function<std::optional<bool>(detail::ProcessId)> judge = [](detail::ProcessId) {
    return std::nullopt;
  };
  std::optional<detail::ProcessId> process;  // Makes the thread a process of its own.

  detail::Instant time{0};
  bool is_woken = false;  // Otherwise a simulated sleep lasts until its deadline.

 private:
  void before(Step step, const Access& access) override {
    ++(step == Step::load ? loads : step == Step::store ? stores : modifies);
    seq_cst_loads += step == Step::load && access.order == std::memory_order_seq_cst ? 1U : 0U;
    before_access(step, access);
  }
  std::uint64_t modify(const Access& access, Modify how, std::uint64_t operand) override {
    additions += how == Modify::add ? 1U : 0U;
    return Observer::modify(access, how, operand);
  }
  void fence(std::memory_order order, detail::Site site) override {
    seq_cst_fences += order == std::memory_order_seq_cst ? 1U : 0U;
    Observer::fence(order, site);
  }

  detail::Instant now() override { return tick_ ? time += *tick_ : Observer::now(); }
  bool futex_wait(const void* address, std::uint32_t expected, detail::Instant deadline,
                  std::uint32_t mask) override {
    ++sleeps;
    before_sleep(deadline);
    if (!tick_) {
      return Observer::futex_wait(address, expected, deadline, mask);
    }
    if (!is_woken && deadline == detail::kNever) {
      detail::fatal("a client sleeps for ever");
    }
    time = is_woken ? time : std::max(time, deadline);
    return is_woken;
  }
  int futex_wake(const void* address, int count, std::uint32_t mask) override {
    ++wakes;
    before_wake();
    return Observer::futex_wake(address, count, mask);
  }

  detail::ProcessId current_process(const void* shared) override {
    return process ? *process : Observer::current_process(shared);
  }
  bool is_dead(detail::ProcessId other, const void* shared) override {
    ++verdicts;
    const std::optional<bool> verdict = judge(other);
    return verdict ? *verdict : Observer::is_dead(other, shared);
  }

  std::optional<detail::Instant> tick_;
  detail::Observing observing_{this};
};

}  // namespace bufmap::test
