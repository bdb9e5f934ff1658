// A buffer's descriptor: the tag of its page, and one word for its pins, its lock and its state.
//
// States, by the word's two lowest bits:
//   free      neither    no page
//   closed    kClaimed   one client is loading, moving or removing a page; those who want it sleep
//   open      kValid     anyone may pin it
//   cleaning  both       as open, while one client tries to close it
//
//   free -> closed -> open <-> cleaning -> closed -> free, or open with another page
//
// Invariants
//   1. Only the claimer clears kValid, in a compare-and-swap that sees no counted pin and no
//      kSlotted. So a pin keeps the page in place. Only a loader pins a closed buffer.
//   2. Only the claimer of a closed buffer writes its tag, or changes its mapping. An open buffer's
//      tag maps to it, so a page is in one buffer at most.
//   3. A page whose last change has not been written has kDirty or kWriting, and is not evicted.
//   4. Every change of the word is a read-modify-write, so none ends a release sequence.
//   5. The version is odd only while the buffer holds a page that nobody has locked exclusively. It
//      advances before the page or the tag changes, and again afterwards.
//   6. A client sleeps only after it has set kSleepers. Whoever then changes what it waits for sees
//      the flag in the same step, and wakes it.
//   7. kReserved ends with the claim, if there is one.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/fatal.hpp>
#include <bufmap/detail/table/hash.hpp>

#include <cstdint>
#include <optional>

#include "os/wait.hpp"

namespace bufmap::detail::pool {

using Word = std::uint64_t;

inline constexpr Word kValid = 1 << 0;
inline constexpr Word kClaimed = 1 << 1;
inline constexpr Word kSleepers = 1 << 2;
inline constexpr Word kDirty = 1 << 3;
inline constexpr Word kWriter = 1 << 4;         // See content_lock.hpp.
inline constexpr Word kCleanupWaiter = 1 << 5;  // A client waits to hold the only pin.
inline constexpr Word kHot = 1 << 6;            // For these two, see hot_pins.hpp.
inline constexpr Word kSlotted = 1 << 7;
inline constexpr Word kSettled = 1 << 8;  // The page has had its chance to move: see placement.hpp.
inline constexpr Word kReserved = 1 << 9;  // For a miss that found no victim: see eviction.hpp.
inline constexpr Word kRetired = 1 << 10;  // The pool has shrunk, or is shrinking, past it.

inline constexpr Word kWritten = 1 << 11;  // Since it was loaded: see syncs.hpp.
inline constexpr Word kWriting = 1 << 12;  // See writes.hpp.
inline constexpr Word kReadAhead = 1 << 15;

// Three fields, each as its unit and its mask. A count is at its limit when its top bit is set,
// which leaves room for the pool's own pins.
inline constexpr Word kPolicyUnit = 1 << 16;  // See replacement.hpp.
inline constexpr Word kPolicyBits = 63 * kPolicyUnit;
inline constexpr Word kSharer = Word{1} << 22;
inline constexpr Word kSharersFull = kSharer << 18;
inline constexpr Word kSharers = 2 * kSharersFull - kSharer;
inline constexpr Word kPin = 2 * kSharersFull;
inline constexpr Word kPinsFull = kPin << 22;
inline constexpr Word kPins = ~(kPin - 1);

// While one of these is set, the buffer takes no new pin, so its pins can only fall.
inline constexpr Word kBarsPins = kReserved | kRetired;
// What keeps a client from claiming a buffer.
inline constexpr Word kInUse = kPins | kClaimed | kWriting | kBarsPins;

class Descriptor {
 public:
  // Pairs with the release in end_claim(), which publishes the tag and the page.
  BUFMAP_INLINE Word state() const noexcept { return state_.load(acquire); }

  // These acquire as state() does, and also pair with the release in leave().
  BUFMAP_INLINE bool replace(Word& seen, Word next) noexcept {
    return state_.compare_exchange(seen, next, acq_rel, acquire);
  }
  Word add(Word amount) noexcept { return state_.fetch_add(amount, acq_rel); }
  Word set(Word flags) noexcept { return state_.fetch_or(flags, acq_rel); }
  Word clear(Word flags) noexcept { return state_.fetch_and(~flags, acq_rel); }
  void clear_and_wake(Word flags) noexcept { wake_if_awaited(clear(flags)); }

  // Gives up a pin, a lock or both: `held` is a sum of kPin, kSharer and kWriter.
  BUFMAP_INLINE void leave(Word held) noexcept {
    const Word before = state_.fetch_sub(held, release);
    BUFMAP_ASSERT(before >= held);
    if ((before & kSleepers) != 0) [[unlikely]] {
      wake_after_leaving(before - held);
    }
  }

  // It is stable under a pin or a claim. Otherwise it may be a mixture of two tags.
  Key key() const noexcept {
    return {database_.load(relaxed), fork_.load(relaxed), block_.load(relaxed)};
  }
  BUFMAP_INLINE std::uint32_t block() const noexcept { return block_.load(relaxed); }
  BUFMAP_INLINE bool holds(const Key& key) const noexcept {
    return block_.load(relaxed) == key.block && fork_.load(relaxed) == key.fork &&
           database_.load(relaxed) == key.database;
  }
  BUFMAP_INLINE bool is_open_with(const Key& key, Word& seen) const noexcept {
    seen = state();
    return (seen & kValid) != 0 && holds(key);
  }
  // Whoever sees a part of the new tag, and fences, sees that the old page has been written.
  void set_key(const Key& key) noexcept {
    fence(release);
    database_.store(key.database, relaxed);
    fork_.store(key.fork, relaxed);
    block_.store(key.block, relaxed);
  }

  // Pairs with the release in end_change().
  BUFMAP_INLINE std::uint64_t version() const noexcept { return version_.load(acquire); }
  // Whether nothing that was read since version() returned `seen` has changed.
  BUFMAP_INLINE bool is_unchanged(std::uint64_t seen) const noexcept {
    fence(acquire);  // Pairs with the fence in begin_change().
    return version_.load(relaxed) == seen;
  }
  static bool is_stable(std::uint64_t version) noexcept { return version % 2 == 1; }
  // These two are for the exclusive holder, or the claimer of a closed buffer.
  BUFMAP_INLINE void begin_change() noexcept {
    const std::uint64_t version = version_.load(relaxed);
    BUFMAP_ASSERT(is_stable(version));
    version_.store(version + 1, relaxed);
    fence(release);
  }
  BUFMAP_INLINE void end_change() noexcept {
    const std::uint64_t version = version_.load(relaxed);
    BUFMAP_ASSERT(!is_stable(version));
    version_.store(version + 1, release);
  }

  // From open or cleaning to closed, or from free to closed, unless the word is no longer `seen`.
  bool try_close(Word& seen) noexcept {
    BUFMAP_ASSERT((seen & (kPins | kSlotted | kWriting)) == 0);
    if (!replace(seen, (seen & ~kValid) | kClaimed)) {
      return false;
    }
    if ((seen & kValid) != 0) {
      begin_change();
    }
    return true;
  }
  // For the claimer: from cleaning to closed, unless the page is in use or has one of `obstacles`.
  bool close_if_unpinned(Word obstacles) noexcept {
    for (Word seen = state(); (seen & (kPins | kSlotted | kWriting | obstacles)) == 0;) {
      if (try_close(seen)) {
        return true;
      }
    }
    return false;
  }

  // Keeps only the bits in `keep`, adds those in `add`, and wakes the sleepers. Sharers stay
  // too, since a writer of pages takes the lock without a pin.
  BUFMAP_INLINE void advance_claim(Word keep, Word add) noexcept {
    Word seen = state_.load(relaxed);
    BUFMAP_ASSERT((seen & kClaimed) != 0);
    keep = (keep | kRetired | kSharers) & ~(kSleepers | kReserved);
    while (!replace(seen, ((seen & keep) | (add & ~kSharer)) + (add & kSharer))) {
    }
    if ((seen & kSleepers) != 0) {
      wake();
    }
  }
  void end_claim(Word keep, Word add) noexcept { advance_claim(keep & ~kClaimed, add); }
  // From closed to free.
  void make_free() noexcept { end_claim(0, 0); }
  // From cleaning to open.
  void give_up_claim() noexcept { end_claim(~Word{0}, 0); }
  // From closed to open.
  void open(Word keep = ~Word{0}, Word add = 0) noexcept {
    end_change();
    end_claim(keep, add | kValid);
  }

  // Waits until done(state) holds. False at the deadline.
  template <class Done>
  bool await(Instant deadline, Done done) noexcept {
    const auto is_done = [&] { return done(state()); };
    const auto announce = [&] {
      const std::uint32_t wakeups = wakeups_.load(acquire);  // Pairs with the release in wake().
      return done(set(kSleepers)) ? std::nullopt : std::optional(wakeups);
    };
    while (!is_done()) {
      if (deadline == kAtOnce || !spin_then_sleep(&wakeups_, deadline, is_done, announce)) {
        return false;
      }
    }
    return true;
  }
  void wake_if_awaited(Word seen) noexcept {
    if ((seen & kSleepers) != 0) [[unlikely]] {
      clear(kSleepers);
      wake();
    }
  }

  // The pins since the last writer, or since the page aged. Racing clients may lose a count.
  BUFMAP_INLINE std::uint32_t reads() const noexcept { return reads_.load(relaxed); }
  BUFMAP_INLINE void set_reads(std::uint32_t count) noexcept { reads_.store(count, relaxed); }

  void settle() noexcept {
    Word seen = state();
    while ((seen & kValid) != 0 && !replace(seen, seen | kSettled)) {
    }
  }
  // For the replacement policy, when it lowers a page's standing from `seen` to `next`.
  bool age(Word& seen, Word next) noexcept {
    set_reads(0);
    return replace(seen, next & ~kSettled);
  }

 private:
  // Sleepers wait for the last sharer to leave, or for all pins but their own.
  [[gnu::noinline]] void wake_after_leaving(Word after) noexcept {
    if ((after & (kWriter | kSharers)) == kWriter || (after & kPins) <= kPin) {
      wake_if_awaited(after);
    }
  }
  [[gnu::noinline]] void wake() noexcept {
    wakeups_.fetch_add(1, release);
    os::futex_wake(&wakeups_, kAllSleepers, kAnyWaiter);
  }

  Atomic<Word> state_;
  Atomic<std::uint64_t> version_;
  Atomic<std::uint64_t> database_, fork_;
  Atomic<std::uint32_t> block_;
  Atomic<std::uint32_t> reads_;
  Atomic<std::uint32_t> wakeups_;  // The futex.
};

}  // namespace bufmap::detail::pool
