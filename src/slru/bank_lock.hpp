// A bank's lock, which outlives the death of any client: whoever holds it signs it.
//
// It is a mutex and a few reader slots. The mutex alone keeps new readers out, and its holder calls
// drain() to be rid of those that are in.
//
// Invariants.
//   1. A reader signs a slot and then reads the mutex. A writer takes the mutex and then reads the
//      slots. Each has a full fence in between, so at least one of the two sees the other.
//   2. A client sleeps on the mutex only while its flag is set, and unlock() takes the flags in one
//      step. That wakes one sleeper, so one that has slept sets the flag again.
//   3. A leaving reader has no fence before it looks for a sleeper, so it can miss one. That sleep
//      is therefore short, and exclusion never depends on the wake-up.
//   4. A reader that finds every slot held is counted instead. For as long as it is, it holds a
//   lock
//      of the kernel's, which stands in for its signature: see SlruClient::overflow().
//
// Progress. Blocking. Running clients overtake sleeping ones, but one that has slept kMaxSleeps
// times reserves the next turn. Waiters take turns, by a DeathWatch, to free whatever dead clients
// have signed.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/os/owner.hpp>
#include <bufmap/detail/sync/annotations.hpp>

#include <atomic>
#include <cstdint>

#include "os/wait.hpp"

namespace bufmap::detail {

// True if `owner` was a dead process's, and is now the caller's.
bool take_from_dead(Owner& owner, ProcessId self) noexcept;

// Zeroed memory is an unlocked lock.
class BankLock {
 public:
  using Slot = std::uint32_t;
  static constexpr Slot kSlots = 10;
  static constexpr Slot kCounted = kSlots;  // Stands for the slot of a reader that has none.

  // These two fail rather than sleep. `slot` is the one to try first, and then the one that is
  // held.
  BUFMAP_INLINE bool try_lock_shared(ProcessId self, Slot& slot) noexcept {
    if (!holder_.state().is_free() || !sign(self, slot)) [[unlikely]] {
      return false;
    }
    fence_after_modify();
    if (!holder_.state().is_free()) [[unlikely]] {  // Pairs with the release in unlock().
      leave(slot);
      return false;
    }
    return true;
  }
  bool spin_to_lock_shared(ProcessId self, Slot& slot) noexcept;

  // A load can end while readers are in, so they tell ThreadSanitizer of the order themselves.
  BUFMAP_INLINE void publish_to_sanitizer() noexcept { tsan::writer_publishes(this); }
  BUFMAP_INLINE void acquire_for_sanitizer() noexcept { tsan::after_writers(this); }

  BUFMAP_INLINE void unlock_shared(Slot slot) noexcept {
    tsan::reader_leaves(this);
    leave(slot);
  }

  BUFMAP_INLINE void lock(ProcessId self) noexcept {
    if (!next_.state().is_free() || !holder_.try_claim(self)) [[unlikely]] {
      wait_for_mutex(self);
    }
    tsan::after_writers(this);
  }

  BUFMAP_INLINE void unlock() noexcept {
    tsan::writer_publishes(this);
    holder_.give_up();
    // Pairs with the update of the flags in wait_for_mutex().
    if (const std::uint32_t flags = sleepers_.exchange(0, acq_rel); flags != 0) [[unlikely]] {
      os::futex_wake(&sleepers_, 1, (flags & kNextSleeps) != 0 ? kNextSleeps : kOthersSleep);
    }
  }

  // Frees the slots, the turn and the mutex of dead clients.
  void recover(ProcessId self) noexcept;

  // The rest is for the holder of the mutex.

  // Waits until no reader is in. False if a counted one does not leave soon, and so may be dead.
  BUFMAP_INLINE bool drain(ProcessId self) noexcept {
    fence_after_modify();
    const bool drained = (no_slot_is_held() && no_reader_is_counted()) || wait_to_drain(self);
    tsan::after_everyone(this);
    return drained;
  }

  // These two make the caller a reader as well. The first fails if no slot comes free at once.
  bool add_reader(ProcessId self, Slot& slot) noexcept;
  void add_counted_reader(Slot& slot) noexcept {
    counted_.fetch_add(1, relaxed);
    slot = kCounted;
  }
  // For when no counted reader is alive.
  void forget_counted_readers() noexcept { counted_.store(0, relaxed); }

 private:
  // A flag is also its sleepers' futex mask.
  static constexpr std::uint32_t kNextSleeps = 1, kOthersSleep = 2;

  BUFMAP_INLINE bool sign(ProcessId self, Slot& slot) noexcept {
    return (slot != kCounted && readers_[slot].try_claim(self)) || sign_any(self, slot);
  }
  bool sign_any(ProcessId self, Slot& slot) noexcept;

  BUFMAP_INLINE void leave(Slot slot) noexcept {
    if (slot != kCounted) [[likely]] {
      readers_[slot].give_up();
    } else {
      counted_.fetch_sub(1, release);
    }
    std::atomic_signal_fence(seq_cst);  // The compiler, at least, keeps these two in order.
    wake_holder();
  }
  BUFMAP_INLINE void wake_holder() noexcept {
    if (holder_sleeps_.load(relaxed) != 0) [[unlikely]] {
      holder_sleeps_.store(0, relaxed);
      os::futex_wake(&holder_sleeps_, 1, kAnyWaiter);
    }
  }

  // Both pair with the releases in leave().
  BUFMAP_INLINE bool no_slot_is_held() const noexcept {
    std::uint64_t signatures = 0;
#pragma GCC unroll 10
    for (const Owner& reader : readers_) {
      signatures |= reader.state().word;
    }
    return signatures == 0;
  }
  BUFMAP_INLINE bool no_reader_is_counted() const noexcept { return counted_.load(acquire) == 0; }

  void wait_for_mutex(ProcessId self) noexcept;
  bool wait_to_drain(ProcessId self) noexcept;
  template <class Done>
  bool wait_for_readers(Instant deadline, Done done) noexcept;

  Owner holder_;
  Owner next_;  // Who has reserved the next turn.
  Atomic<std::uint32_t> sleepers_;
  Atomic<std::uint32_t> holder_sleeps_;
  Atomic<std::uint32_t> counted_;
  DeathWatch::Looks looks_;
  Owner readers_[kSlots];
};

}  // namespace bufmap::detail
