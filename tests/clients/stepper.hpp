// Counts the steps of the calling thread, and interrupts one of them.
#pragma once

#include <bufmap/detail/os/deadline.hpp>
#include <bufmap/detail/os/fatal.hpp>

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>
#include <utility>

#include "observer/observer.hpp"

namespace bufmap::test {

// Its time is simulated: a sleep passes at once, and one that would never end stops the program.
class Stepper final : private detail::Observer {
 public:
  Stepper() = default;
  Stepper(unsigned step, std::function<void()> interruption)
      : step_(step), interruption_(std::move(interruption)) {}

  unsigned steps() const { return steps_; }

 private:
  static constexpr std::chrono::minutes kForEver{10};
  static constexpr std::chrono::milliseconds kOversleep{100};  // It shortens loops that poll.

  void step() {
    if (steps_++ == step_) {
      interruption_();
    }
  }
  void before(Step /*step*/, const Access& /*access*/) override { step(); }
  bool is_dead(detail::ProcessId process, const void* shared) override {
    step();
    return Observer::is_dead(process, shared);
  }
  detail::Instant now() override { return now_ += std::chrono::microseconds(1); }
  bool futex_wait(const void* /*address*/, std::uint32_t /*expected*/, detail::Instant deadline,
                  std::uint32_t /*mask*/) override {
    if (deadline > kForEver) {
      detail::fatal("a client sleeps for ever");
    }
    now_ = std::max(now_, deadline) + kOversleep;
    return false;
  }

  unsigned steps_ = 0, step_ = std::numeric_limits<unsigned>::max();
  std::function<void()> interruption_;
  detail::Instant now_{0};
  detail::Observing observing_{this};
};

}  // namespace bufmap::test
