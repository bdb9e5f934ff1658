// What writing, extending and dropping keep in shared memory. All of it starts as zeros.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/sync/compact_lock.hpp>
#include <bufmap/status.hpp>
#include <bufmap/tag.hpp>

#include <cstdint>
#include <initializer_list>

#include "pool/extent.hpp"

namespace bufmap::detail::pool {

// Zero means no position.
inline void lower_position(Atomic<std::uint64_t>& oldest, std::uint64_t position) noexcept {
  std::uint64_t seen = oldest.load(relaxed);
  while (position != 0 && (seen == 0 || position < seen) &&
         !oldest.compare_exchange(seen, position, relaxed, relaxed)) {
  }
}

// One for each buffer. The first three belong to its page, and are zero while it has none.
struct alignas(32) BufferIo {
  // For a client that has closed both buffers, and exchanges their pages.
  void swap(BufferIo& other) noexcept {
    for (const auto field : {&BufferIo::newest, &BufferIo::oldest, &BufferIo::awaited_sync}) {
      const std::uint64_t mine = (this->*field).load(relaxed);
      (this->*field).store((other.*field).load(relaxed), relaxed);
      (other.*field).store(mine, relaxed);
    }
  }

  void clear() noexcept {
    newest.store(0, relaxed);
    oldest.store(0, relaxed);
    awaited_sync.store(0, release);
  }

  Atomic<std::uint64_t> newest;        // The log position of the last change.
  Atomic<std::uint64_t> oldest;        // That of the first change since a write began.
  Atomic<std::uint64_t> awaited_sync;  // The number of the first sync that covers the last write.

  Extent extent;  // Of the relations that hash to this buffer's id, whatever page it holds.
};

// One for each client. See range_locks.hpp.
struct RangeRequest {
  enum class State : std::uint8_t { idle, queued, dropping };

  Range range() const noexcept { return Range({scope, first, ~std::uint32_t{0}}); }

  Tag first;
  std::uint8_t scope;
  State state;
  bool awaited;
  std::uint32_t next;              // One more than the index of the next client in the queue.
  Atomic<std::uint32_t> releases;  // The futex.
};

struct RangeQueue {
  alignas(kLineBytes) Atomic<std::uint64_t> barred;  // Every miss reads it.
  alignas(kLineBytes) CompactLock mutex;
  std::uint32_t head;
};

// See syncs.hpp. Syncs are numbered from 1.
struct SyncState {
  alignas(kLineBytes) Atomic<std::uint64_t> begun;
  Atomic<std::uint64_t> evicted;   // The highest that a page awaited as it left the pool.
  Atomic<std::uint64_t> failures;  // Counts those that may have discarded writes.
  Atomic<std::uint64_t> repaired;  // The failures that a checkpoint has made good.

  CompactLock lock;       // Held to sync. It guards the rest.
  std::uint64_t durable;  // The last that succeeded.
  Status last_error;
  int last_errno;
  bool writes_lost;
};

// One for the pool.
struct IoControl {
  RangeQueue ranges;
  SyncState syncs;
  alignas(kLineBytes) Atomic<std::uint32_t> hooks;  // A bit for each that a client has ever set.
};

}  // namespace bufmap::detail::pool
