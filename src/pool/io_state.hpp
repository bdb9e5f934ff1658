// What writing, extending and dropping keep in shared memory. All of it starts as zeros.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/status.hpp>
#include <bufmap/tag.hpp>

#include <algorithm>
#include <cstdint>

#include "pool/signed_lock.hpp"

namespace bufmap::detail::pool {

// In these two, zero means no position.
inline std::uint64_t first_position(std::uint64_t a, std::uint64_t b) noexcept {
  return std::min(a - 1, b - 1) + 1;
}
inline void lower_position(Atomic<std::uint64_t>& oldest, std::uint64_t position) noexcept {
  std::uint64_t seen = oldest.load(relaxed);
  while (position != 0 && (seen == 0 || position < seen) &&
         !oldest.compare_exchange(seen, position, relaxed, relaxed)) {
  }
}

// One for each buffer. It belongs to the page, and is zeros while there is none.
struct alignas(32) BufferIo {
  void clear() noexcept {
    newest.store(0, relaxed);
    oldest.store(0, relaxed);
    awaited_sync.store(0, release);
  }

  // The position of the first change that no write has finished with. Positions only pass from the
  // first word to the second, so this needs no lock.
  std::uint64_t first_unwritten() const noexcept {
    const std::uint64_t later = oldest.load(acquire);  // Pairs with the release in take_changes().
    return first_position(oldest_in_write.load(relaxed), later);
  }

  // A buffer with kQueued has no page to write. Until its read has ended, this then has its
  // reader's process_id(), or zero if the read goes to that one's private memory.
  Atomic<std::uint64_t>& reader() noexcept { return oldest_in_write; }

  Atomic<std::uint64_t> newest;        // The log position of the last change.
  Atomic<std::uint64_t> oldest;        // That of the first change since a write began.
  Atomic<std::uint64_t> awaited_sync;  // The first that covers the last write: see late_writes.hpp.
  Atomic<std::uint64_t> oldest_in_write;  // The first in the writes since one last succeeded.
};

// One for each client. See range_locks.hpp.
struct RangeRequest {
  enum class State : std::uint8_t { idle, queued, dropping };

  Range range() const noexcept { return Range({scope, first, ~std::uint32_t{0}}); }

  Tag first;
  std::uint8_t scope;
  State state;
  bool awaited;
  Atomic<std::uint8_t> views;      // The record's, which has no other byte to spare.
  std::uint32_t next;              // One more than the index of the next client in the queue.
  Atomic<std::uint32_t> releases;  // The futex.
};

struct RangeQueue {
  alignas(kLineBytes) Atomic<std::uint64_t> barred;  // Every miss reads it.
  alignas(kLineBytes) SignedLock mutex;
  std::uint32_t head;
};

// See syncs.hpp. Syncs are numbered from 1.
struct SyncState {
  alignas(kLineBytes) Atomic<std::uint64_t> begun;
  Atomic<std::uint64_t> evicted;   // The highest that a page awaited as it left the pool.
  Atomic<std::uint64_t> failures;  // Counts those that may have discarded writes.
  Atomic<std::uint64_t> repaired;  // The failures that a checkpoint has made good.

  SignedLock lock;         // Held to sync. It guards the rest.
  std::uint64_t durable;   // The last that succeeded.
  std::uint64_t reported;  // The storage's reported_failures() as the last began.
  Status last_error;
  int last_errno;
  bool writes_lost;
  bool is_syncing;  // The next holder of the lock finds it set only after a death.
};

// Where misses find buffers while the policy names none: see eviction.hpp. Any contents are valid.
struct Fallbacks {
  static constexpr std::uint32_t kCount = 16;

  Atomic<std::uint32_t> sweep, turn;
  Atomic<std::uint32_t> buffers[kCount];  // Each is one more than an id, or zero.
};

// One for the pool.
struct IoControl {
  RangeQueue ranges;
  SyncState syncs;
  alignas(kLineBytes) Atomic<std::uint32_t> hooks;  // A bit for each that a client has ever set.
  alignas(kLineBytes) Atomic<std::uint32_t> cleaners_sleep;  // A futex: see cleaner.hpp.
  Fallbacks fallbacks;
};

// Gives up kWriting, for its holder. See writes.hpp.
BUFMAP_INLINE void end_write(Descriptor& descriptor, BufferIo& io, bool succeeded) noexcept {
  if (succeeded) [[likely]] {
    io.oldest_in_write.store(0, release);  // Pairs with the fence in Label::is_unchanged().
  }
  const Word claimer = (descriptor.state() & kClaimed) == 0 ? kClaimer : 0;
  descriptor.change(~(kWriting | kCopying | claimer), succeeded ? kWritten : kDirty);
  descriptor.wake_drainers();
}

// For the claimer of a closed buffer, whose written page is leaving the pool. See syncs.hpp.
BUFMAP_INLINE void forget_writes(BufferIo& io, SyncState& syncs) noexcept {
  const std::uint64_t awaited = io.awaited_sync.load(relaxed);
  std::uint64_t seen = syncs.evicted.load(relaxed);
  while (seen < awaited && !syncs.evicted.compare_exchange(seen, awaited, relaxed, relaxed)) {
  }
  io.clear();
}

}  // namespace bufmap::detail::pool
