#include "os/fork_watch.hpp"

#include <pthread.h>

#include <atomic>

namespace bufmap::detail {
namespace {

constinit std::atomic<std::uint64_t> forks_begun{0}, forks_ended{0};
constinit std::atomic<bool> watches_forks{false};

}  // namespace

// Threads that race here only count each fork twice.
bool ForkWatch::start() noexcept {
  if (!watches_forks && pthread_atfork([] { ++forks_begun; }, [] { ++forks_ended; },
                                       [] { forks_ended = forks_begun.load(); }) == 0) {
    watches_forks = true;
  }
  return watches_forks;
}

ForkWatch::ForkWatch() noexcept : ended_(forks_ended) {}

bool ForkWatch::saw_fork() const noexcept { return forks_begun != ended_; }

}  // namespace bufmap::detail
