// The compact lock's protocol.
//
// States. One word counts the readers and says what the writers are doing:
//   open      no writer bit: a reader is in once it has added itself
//   draining  kWriter: one writer has barred new readers and waits for the count to reach zero
//   held      kWriter and kHeld
// Beside any of them, kHandoff reserves the next turn for a writer that has lost too often.
//
// Invariants.
//   1. kHeld is set only while the count is zero, and a reader is in only once it has seen kHeld
//      clear with itself counted.
//   2. A client goes to sleep only while its flag is set and a bit that blocks it is set. Whoever
//      clears that bit sees the flag in the same step, and wakes the flag's sleepers. So flags on
//      an open lock are stale, and the next writer clears them.
//   3. Only the first writer and the first two readers are woken. So one that has slept sets its
//      flag again, or passes its wake-up on.
//   4. A release is one fetch-and-add. After it only the kernel is given the lock's address.
//
// Progress. Releases and try_ calls are wait-free, as is lock_shared() while no writer holds or
// waits. Waiting is starvation-free. Running clients overtake sleeping ones, which avoids convoys,
// but only kMaxLosses times: then a reader stays counted, and a writer queues for a handoff.
//
// Overload. Among hundreds of running readers, a write takes so long that they go to sleep, and the
// next writer bars them as they wake. Every read would then cost a sleep. So where readers are
// inside and kReadersSleep shows that some have had to sleep, untimed writers defer: the queue's
// head waits a bounded time before it bars them, and the others queue behind it. The clients that
// the lock's cache line cannot serve thus gather in the queue, where they sleep.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/deadline.hpp>

#include <cstdint>
#include <optional>

namespace bufmap::detail {

class CompactLock {
 public:
  // These two return false at the deadline, which may be kAtOnce or kNever.
  BUFMAP_INLINE bool lock(Instant deadline) noexcept {
    const Word seen = state_.load(relaxed);
    if ((seen & (kReaders | kBarsReaders)) == 0 && replace(seen, (seen & ~kSleepers) | kExclusive))
        [[likely]] {
      return true;
    }
    return deadline != kAtOnce && wait_as_writer(deadline);
  }
  BUFMAP_INLINE bool lock_shared(Instant deadline) noexcept {
    // A caller that may give up looks first, so that callers who poll cannot keep the count above
    // zero.
    if (deadline != kNever && (state_.load(relaxed) & kBarsReaders) != 0) [[unlikely]] {
      return deadline != kAtOnce && wait_as_reader(deadline);
    }
    if (add_reader()) [[likely]] {
      return true;
    }
    return back_out_and_wait(deadline);
  }

  BUFMAP_INLINE void unlock() noexcept { wake_waiters(end_hold(0)); }
  BUFMAP_INLINE void downgrade() noexcept { wake_waiters(end_hold(kReader)); }
  BUFMAP_INLINE void unlock_shared() noexcept { wake_drainer(remove_reader()); }

  // Waits until the writer that now holds or is next has left. False at once if there is none.
  BUFMAP_API bool wait_for_writer() noexcept;

  BUFMAP_API std::optional<std::uint64_t> wait_for_variable(const Atomic<std::uint64_t>& variable,
                                                            std::uint64_t old) noexcept;
  BUFMAP_API void update_variable(Atomic<std::uint64_t>& variable, std::uint64_t value) noexcept;

 private:
  friend class BiasedLock;  // It waits in parts, to watch for dead readers in between.

  using Word = std::uint64_t;
  enum class Round { won, lost, timed_out };

  // The low half, on which the draining writer sleeps.
  static constexpr Word kReader = 1;
  static constexpr Word kReaders = 0xFFFF'FFFF;
  // The high half, on which all others sleep. A flag is also its sleepers' futex mask.
  static constexpr Word kWriter = Word{1} << 32;
  static constexpr Word kHeld = Word{1} << 33;
  static constexpr Word kHandoff = Word{1} << 34;
  static constexpr Word kReadersSleep = Word{1} << 35;
  static constexpr Word kWritersSleep = Word{1} << 36;
  // Watchers wait for the present writer alone, or for its variable, and are all woken at once.
  static constexpr Word kWatchersSleep = Word{1} << 37;
  static constexpr Word kDrainerSleeps = Word{1} << 38;
  // The rest counts events, and wraps. Its low six bits move only when a writer leaves.
  static constexpr Word kDeparture = Word{1} << 39;
  static constexpr Word kUpdate = Word{1} << 45;
  static constexpr Word kDepartures = kUpdate - kDeparture;
  static constexpr Word kEvents = ~(kDeparture - 1);

  static constexpr Word kExclusive = kWriter | kHeld;
  static constexpr Word kBarsReaders = kWriter | kHandoff;
  static constexpr Word kSleepers = kReadersSleep | kWritersSleep | kWatchersSleep;

  // The readers that a writer would probably send to sleep, because an earlier writer did so.
  static Word readers_at_risk(Word seen) noexcept {
    return (seen & kReadersSleep) != 0 ? seen & kReaders : 0;
  }

  // If this is false, the reader must back out. It does so by an ordinary release, which wakes the
  // draining writer as any other would.
  BUFMAP_INLINE bool add_reader(std::memory_order order = acquire) noexcept {
    // Pairs with the release in end_hold().
    return (state_.fetch_add(kReader, order) & kBarsReaders) == 0;
  }

  BUFMAP_INLINE Word remove_reader() noexcept { return state_.fetch_sub(kReader, release); }
  BUFMAP_INLINE void wake_drainer(Word before) const noexcept {
    if ((before & kDrainerSleeps) != 0 || (before & kReaders) == 0) [[unlikely]] {
      after_reader(before);
    }
  }

  BUFMAP_INLINE bool replace(Word seen, Word next) noexcept {
    // Pairs with the releases in end_hold() and unlock_shared().
    return state_.compare_exchange(seen, next, acquire, relaxed);
  }
  // Replaces `seen` by `rest` and the writer's bits: held if there are no readers, else draining.
  bool claim(Word seen, Word rest) noexcept {
    return replace(seen, rest | ((seen & kReaders) == 0 ? kExclusive : kWriter));
  }

  BUFMAP_INLINE Word end_hold(Word readers) noexcept {
    return state_.fetch_add(kDeparture - kExclusive + readers, release);
  }
  BUFMAP_INLINE void wake_waiters(Word before) const noexcept {
    if ((before & (kHeld | kHandoff | kSleepers)) != kHeld) [[unlikely]] {
      after_writer(before);
    }
  }

  // These take the lock, or return false at the deadline. All that follows a failed first step is
  // out of line, so that compilers find std::shared_lock's members small enough to inline.
  BUFMAP_API bool wait_as_writer(Instant deadline) noexcept;
  BUFMAP_API bool wait_as_reader(Instant deadline) noexcept;
  BUFMAP_API bool back_out_and_wait(Instant deadline) noexcept;

  // These three are const because the lock may already have been freed: they use only its address.
  BUFMAP_API void after_reader(Word before) const noexcept;
  BUFMAP_API void after_writer(Word before) const noexcept;
  void wake(Word flags) const noexcept;

  template <class Attempt>
  Round contend(Word blockers, Word flag, Instant deadline, Instant first_pause,
                Attempt attempt) noexcept;
  bool sleep(Word seen, Word flag, Instant deadline) noexcept;
  bool bar_readers(Instant deadline) noexcept;
  bool drain(Instant deadline) noexcept;
  void withdraw() noexcept;
  bool has_queue() const noexcept;
  bool queue_for_handoff(Instant deadline) noexcept;
  void defer_to_readers() const noexcept;
  bool take_handoff(Instant deadline) noexcept;
  bool wait_while_counted(Instant deadline) noexcept;

  Atomic<Word> state_{0};
  // A ticket queue for the right to set kHandoff.
  Atomic<std::uint32_t> next_ticket_{0};
  Atomic<std::uint32_t> serving_ticket_{0};
};

}  // namespace bufmap::detail
