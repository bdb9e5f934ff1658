// What one client has done and holds. Only that client writes its record, so no counter is shared.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>

#include <atomic>
#include <cstdint>

#include "pool/io_state.hpp"

namespace bufmap::detail::pool {

template <class T>
class CounterOf {
 public:
  T get() const noexcept { return value_.load(acquire); }  // Pairs with claim_slot().
  BUFMAP_INLINE void add(T amount = 1) noexcept {
    value_.store(value_.load(relaxed) + amount, relaxed);
  }
  BUFMAP_INLINE void subtract() noexcept { value_.store(value_.load(relaxed) - 1, relaxed); }
  void reset() noexcept { value_.store(0, relaxed); }
  Atomic<T>& word() noexcept { return value_; }

 private:
  Atomic<T> value_;
};
using Counter = CounterOf<std::uint64_t>;

// See retired_memory.hpp.
inline constexpr std::uint8_t kHasNoViews = 0, kHasViews = 1, kHasRetiredViews = 2;

struct alignas(kLineBytes) ClientRecord {
  Atomic<std::uint8_t>& views() noexcept { return range_request.views; }

  // These two enclose whatever recovery could not undo: an exclusive lock, an extension and a
  // drop. A process dies between two instructions, so only the compiler must keep them in order.
  BUFMAP_INLINE void will_hold() noexcept {
    holds.add();
    std::atomic_signal_fence(seq_cst);
  }
  BUFMAP_INLINE void let_go() noexcept {
    std::atomic_signal_fence(seq_cst);
    holds.subtract();
  }

  CounterOf<std::uint32_t> holds;
  Atomic<std::uint16_t> reading_ahead;  // Its share of the ReadBudget.
  Counter hits, reads, evictions, retries, moves;
  Counter eviction_writes, cleaner_writes, checkpoint_writes;
  Counter lock_waits, io_waits;
  RangeRequest range_request;  // Other clients write it too, while this one extends or drops.
  Atomic<std::uint32_t> lane;  // The replacement policy's.
  Atomic<std::uint32_t> cleanup_buffer;  // One more than that whose cleanup lock it waits for.
};

static_assert(sizeof(ClientRecord) == kLineBytes);

// Calls will_hold() and let_go() around a scope.
class Holding {
 public:
  explicit Holding(ClientRecord& record) noexcept : record_(record) { record_.will_hold(); }
  Holding(const Holding&) = delete;
  Holding& operator=(const Holding&) = delete;
  ~Holding() { record_.let_go(); }

 private:
  ClientRecord& record_;
};

}  // namespace bufmap::detail::pool
