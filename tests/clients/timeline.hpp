// Runs the calling thread in simulated time, and interrupts one of its steps.
#pragma once

#include <chrono>
#include <functional>
#include <limits>
#include <utility>

#include "support/stepper.hpp"

namespace bufmap::test {

// A step is an atomic access or a test of liveness. A wait that would never end stops the program.
class Timeline {
 public:
  explicit Timeline(unsigned step = std::numeric_limits<unsigned>::max(),
                    const std::function<void()>& interruption = {}) {
    const auto interrupt = [this, step, interruption] {
      if (steps() - 1 == step) {
        interruption();
      }
    };
    stepper_.before_access = [interrupt](Step, const Access&) { interrupt(); };
    stepper_.judge = [interrupt](detail::ProcessId) {
      interrupt();
      return std::nullopt;
    };
    stepper_.before_sleep = [this](detail::Instant deadline) {
      if (deadline > kForEver) {
        detail::fatal("a client sleeps for ever");
      }
      stepper_.time = std::max(stepper_.time, deadline) + kOversleep;
    };
  }

  unsigned steps() const { return stepper_.accesses() + stepper_.verdicts; }

 private:
  static constexpr std::chrono::minutes kForEver{10};
  static constexpr std::chrono::milliseconds kOversleep{100};  // It shortens loops that poll.

  mutable Stepper stepper_{std::chrono::microseconds(1)};
};

}  // namespace bufmap::test
