// Tells whether any thread of this process has forked during a scope.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace bufmap::detail {

class ForkWatch {
 public:
  // A library sees no fork before it has called this. False if memory is short. Threads that race
  // here only count each fork twice.
  static bool start() noexcept {
    if (!started &&
        pthread_atfork([] { ++begun; }, [] { ++ended; }, [] { ended = begun.load(); }) == 0) {
      started = true;
    }
    return started;
  }

  bool saw_fork() const noexcept { return begun != ended_before_; }

 private:
  static constinit inline std::atomic<bool> started{false};
  static constinit inline std::atomic<std::uint64_t> begun{0}, ended{0};

  std::uint64_t ended_before_ = ended;
};

}  // namespace bufmap::detail
