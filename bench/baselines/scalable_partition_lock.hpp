// The scalable lock as plain data with the members of std::shared_mutex, for PartitionedTable.
// Zeroed memory is an unlocked lock, in any process.
#pragma once

#include <bufmap/detail/os/fatal.hpp>
#include <bufmap/detail/sync/biased_lock.hpp>

#include <cstdint>

namespace bufmap::bench {

class ScalablePartitionLock {
 public:
  static constexpr unsigned kMaxClients = 256;

  // Names the calling thread's line in every such lock. No two clients may run with one number.
  static void set_client(unsigned number) noexcept {
    if (number >= kMaxClients) {
      detail::fatal("a scalable partition lock has lines for 256 clients");
    }
    client_ = number;
  }

  void lock_shared() noexcept {
    lock_.cover(client_ + 1);
    lock_.lock_shared(lines_[client_], detail::kNever);
  }
  void unlock_shared() noexcept { lock_.unlock_shared(lines_[client_]); }
  void lock() noexcept { lock_.lock(detail::kNever); }
  void unlock() noexcept { lock_.unlock(); }

 private:
  static inline constinit thread_local std::uint32_t client_ = 0;

  detail::BiasedLock lock_;
  // A spare line makes the number of lines odd, which spreads the locks over the cache's sets.
  detail::ReaderLine lines_[kMaxClients + 1];
};

}  // namespace bufmap::bench
