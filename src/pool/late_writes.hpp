// The queued writes of dead processes.
//
// A process that dies in a write call is not dead until that has ended, but a queued write may land
// later, over a newer copy or in a fork that was dropped. So while its write is queued, a page has
// the writer's process in place of its sync number. Recovery makes the page dirty and leaves that
// mark. Whoever next writes or removes the page first waits until the process's queues are gone.
#pragma once

#include <bufmap/process.hpp>

#include <bit>
#include <chrono>
#include <cstdint>
#include <utility>

#include "os/wait.hpp"
#include "pool/io_state.hpp"
#include "storage/bound_storage.hpp"

namespace bufmap::detail::pool {

// Each call is for the holder of the page's kWriting, or the claimer of its closed buffer.
class LateWrites {
 public:
  static std::uint64_t own_mark() noexcept {
    const std::uint64_t mark = std::rotl(process_id(), kRotation);
    BUFMAP_ASSERT(is_mark(mark));
    return mark;
  }

  // It gives Status::busy if the storage cannot tell, or the queues linger.
  BUFMAP_INLINE Status outwait(const BoundStorage& storage, BufferIo& io) noexcept {
    return is_mark(io.awaited_sync.load(relaxed)) ? outwait_marked(storage.extensions(), io)
                                                  : Status::ok;
  }

 private:
  static constexpr int kRotation = 23;  // Every id has bit 40, and no sync's number has bit 63.
  static constexpr std::chrono::seconds kLongestWait{1};  // For all the pages of one process.

  static bool is_mark(std::uint64_t word) noexcept { return word >> 63 != 0; }

  [[gnu::noinline]] Status outwait_marked(const UsableExtensions& storage, BufferIo& io) noexcept {
    const std::uint64_t process = std::rotr(io.awaited_sync.load(relaxed), kRotation);
    if (std::exchange(awaited_, process) != process) {
      backoff_ = Backoff(kLongestWait);
    }
    while (storage.has_queue == nullptr || storage.has_queue(storage.context, process) != 0) {
      if (storage.has_queue == nullptr || !backoff_.sleep()) {
        return Status::busy;
      }
    }
    io.awaited_sync.store(0, relaxed);
    return Status::ok;
  }

  std::uint64_t awaited_ = 0;
  Backoff backoff_{Timeout::zero()};
};

}  // namespace bufmap::detail::pool
