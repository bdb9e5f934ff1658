// A buffer's descriptor: the tag of its page, its state, and the pins that holders.hpp describes.
//
// States, by the word's two lowest bits:
//   free      neither    no page
//   closed    kClaimed   one client is loading, moving or removing a page; those who want it sleep
//   open      kValid     anyone may pin it
//   cleaning  both       as open, while one client writes it in order to close it
//
//   free -> closed <-> open <-> cleaning -> closed -> free, or open with another page
//
// The word names the client that has the claim or the write, and the one that has the exclusive
// lock, so recovery.hpp can undo what a dead one held.
//
// Invariants
//   1. A claimer changes the page of a buffer only after it has closed it and then found no pin. So
//      a pin keeps the page in place. Only a loader pins a closed buffer.
//   2. Only the claimer of a closed buffer writes its tag, or changes its mapping. An open buffer's
//      tag maps to it, so a page is in one buffer at most.
//   3. A page whose last change has not been written has kDirty or kWriting, and is not evicted.
//   4. Every change of the word is a read-modify-write, so none ends a release sequence.
//   5. The version is odd exactly while the buffer holds a whole page that nobody has locked
//      exclusively. It advances before the page or the tag changes, and again afterwards.
//   6. kWriter is a pin too. Only a client that has another pin, or the claimer of an empty buffer,
//      adds it to a buffer that is not open.
//   7. A client sleeps only after it has set its flag. Whoever then changes what it waits for sees
//      the flag, and changes the word's low half, which is the futex, before it wakes the sleeper.
//      In a lock's queue, a woken waiter may stand in for the flag: see lock_wait.hpp.
//   8. kReserved ends with the claim, if there is one.
#pragma once

#include <bufmap/detail/os/fatal.hpp>
#include <bufmap/detail/pool/label.hpp>

#include <cstdint>

#include "os/wait.hpp"
#include "pool/client_filter.hpp"

namespace bufmap::detail::pool {

using Word = std::uint64_t;

// Those that layout version 2 had too are in the same places.
inline constexpr Word kValid = 1 << 0;
inline constexpr Word kClaimed = 1 << 1;
inline constexpr Word kDirty = 1 << 3;
inline constexpr Word kWriter = 1 << 4;  // For these two, see locks.hpp.
inline constexpr Word kStarving = 1 << 5;
inline constexpr Word kHot = 1 << 6;  // For these two, see holders.hpp.
inline constexpr Word kSlotted = 1 << 7;
inline constexpr Word kReserved = 1 << 9;  // For a miss that found no victim: see eviction.hpp.
inline constexpr Word kRetired = 1 << 10;  // The pool has shrunk, or is shrinking, past it.
inline constexpr Word kWritten = 1 << 11;  // Since it was loaded: see syncs.hpp.
inline constexpr Word kWriting = 1 << 12;  // For these two, see writes.hpp.
inline constexpr Word kCopying = 1 << 8;
inline constexpr Word kReadAhead = 1 << 15;  // For these two, see reads.hpp.
inline constexpr Word kQueued = 1 << 16;
inline constexpr Word kCounting = 1 << 17;  // The writer is counting the pins, for a cleanup lock.

// A flag for each kind of sleeper, which is also its futex mask.
inline constexpr Word kSleepers = 1 << 2;       // They wait for the word, and all are woken.
inline constexpr Word kDrainers = 1 << 14;      // They wait for a pin or a reader to leave.
inline constexpr Word kWritersSleep = 1 << 13;  // They wait for the lock, and one is woken.
inline constexpr Word kReadersSleep = 1 << 18;  // They wait for the lock, and two are woken.
inline constexpr Word kQueues = kWritersSleep | kReadersSleep;

// Three fields, each as its unit and its mask.
inline constexpr Word kWakeup = 1 << 19;  // Counts wake-ups, and wraps.
inline constexpr Word kClaimerUnit = Word{1} << 26;
inline constexpr Word kWriterUnit = Word{1} << 45;
inline constexpr Word kWakeups = kClaimerUnit - kWakeup;
inline constexpr Word kClaimer = kWriterUnit - kClaimerUnit;  // Of kClaimed and kWriting.
inline constexpr Word kExclusion = ~(kWriterUnit - 1) | kWriter;
// Without kWriter, the writer's field is the filter of holders.hpp.
inline constexpr Word kFilter = client_filter::kEveryone * kWriterUnit;
static_assert((kFilter | kWriter) == kExclusion);

// While one of these is set, the buffer takes no new pin, so its pins can only fall.
inline constexpr Word kBarsPins = kReserved | kRetired | kCounting;
// What keeps a client from claiming a buffer, beside the pins that are not in the word.
inline constexpr Word kInUse = kWriter | kClaimed | kWriting | kBarsPins;

// How a client signs what it holds. No signature is zero.
struct Signature {
  explicit Signature(std::uint32_t slot) noexcept
      : id(slot + 1),
        seat(id << 1),
        claimer(id * kClaimerUnit),
        writer(id * kWriterUnit | kWriter),
        reader(client_filter::of(slot) * kWriterUnit) {}

  std::uint32_t id;
  std::uint32_t seat;  // With one added for the shared lock.
  Word claimer, writer, minus_writer = -writer;
  Word reader;  // Its three bits of the filter, which others share.
};

using Seat = std::uint16_t;
inline constexpr unsigned kSeats = 4;
// These are of all the seats, as one word.
inline constexpr std::uint64_t kSeatBits = ~std::uint64_t{0}, kReaderBits = 0x0001'0001'0001'0001;
constexpr std::uint64_t but_seat(std::uint64_t bits, std::size_t seat) noexcept {
  return bits & ~(std::uint64_t{0xFFFF} << 16 * seat);
}
inline constexpr std::uint32_t kMostSeated = 0x7FFF;  // A client with a higher id takes no seat.

class alignas(kDescriptorBytes) Descriptor : public Label {
 public:
  static constexpr std::size_t kOverflowEntries = 2;

  // Pairs with the releases in every change of the word.
  BUFMAP_INLINE Word state() const noexcept { return state_.load(acquire); }

  // These acquire as state() does. The fence orders them before a look at the holders.
  BUFMAP_INLINE bool replace(Word& seen, Word next) noexcept {
    const bool replaced = state_.compare_exchange(seen, next, acq_rel, acquire);
    fence_after_modify();  // Pairs with the fences in try_sit() and its kin.
    return replaced;
  }
  Word add(Word amount) noexcept { return state_.fetch_add(amount, acq_rel); }
  Word set(Word flags) noexcept { return state_.fetch_or(flags, acq_rel); }
  Word clear(Word flags) noexcept { return state_.fetch_and(~flags, acq_rel); }
  // Keeps only the bits in `keep`, adds those in `add`, and wakes whoever waits for the word.
  BUFMAP_INLINE void change(Word keep, Word add = 0) noexcept {
    keep |= kSleepers | kQueues | kDrainers | kWakeups;
    Word seen = state_.load(relaxed);
    while (!state_.compare_exchange(seen, (seen & keep) | add, acq_rel, relaxed)) {
    }
    wake_if_awaited(seen);
  }

  BUFMAP_INLINE bool is_open_with(const Key& key, Word& seen) const noexcept {
    seen = state();
    return (seen & kValid) != 0 && holds(key);
  }

  // For a holder that has filled its place: whether the `tested` bits are as `wanted`. If so, it
  // has seen or set `flags` in that same state.
  BUFMAP_INLINE bool admits(Word tested, Word wanted, Word flags) noexcept {
    for (Word seen = state(); (seen & (tested | flags)) != (wanted | flags);)
      [[unlikely]] {
        if ((seen & tested) != wanted) {
          return false;
        }
        if (replace(seen, seen | flags)) {
          break;
        }
      }
    return true;
  }

  // Whether a client could claim it in the state `seen`, but for pins outside its seats.
  bool is_idle(Word seen) const noexcept { return (seen & kInUse) == 0 && !is_held(); }

  bool claim_read_ahead(const Signature& self) noexcept {
    for (Word seen = state(); (seen & kReadAhead) != 0;) {
      if (replace(seen, (seen & ~kReadAhead) | kClaimed | self.claimer)) {
        return true;
      }
    }
    return false;
  }

  // For the claimer.
  BUFMAP_INLINE void end_claim(Word keep, Word add) noexcept {
    change((keep | kRetired) & ~(kClaimed | kClaimer | kReserved), add);
  }
  // From closed to free.
  void make_free() noexcept { end_claim(0, 0); }
  // To open, with the page that it had.
  void give_up_claim() noexcept { end_claim(~Word{0}, kValid); }
  // From closed to open, after a change.
  BUFMAP_INLINE void open(Word keep = 0) noexcept {
    end_change();
    end_claim(keep, kValid);
  }

  // Sets kWriter, which takes the filter out of the word. `seen` then still has it.
  BUFMAP_INLINE bool try_begin_exclusion(Word& seen, const Signature& self) noexcept {
    return replace(seen, (seen & ~kFilter) + self.writer);
  }
  // Gives up kWriter, and leaves a filter of the readers that remain. The version is not its job.
  BUFMAP_INLINE void end_exclusion(const Signature& self, Word filter = 0) noexcept {
    wake_after_unlock(state_.fetch_add(self.minus_writer + filter, release));
  }
  // For the holder of the reservation lock. A claimer ends its own buffer's.
  void end_reservation() noexcept {
    for (Word seen = state(); (seen & (kReserved | kClaimed)) == kReserved;) {
      if (replace(seen, seen & ~kReserved)) {
        return wake_if_awaited(seen);
      }
    }
  }

  BUFMAP_INLINE bool has_room_in(std::size_t index) noexcept { return seat_at(index).equals(0); }
  // A holder calls state() after these three. They pair with the loads in seat().
  BUFMAP_INLINE bool try_sit(std::size_t index, Seat holder) noexcept {
    Seat empty = 0;
    const bool sits = seat_at(index).compare_exchange(empty, holder, seq_cst, relaxed);
    fence_after_modify();  // Pairs with the fence in replace().
    return sits;
  }
  BUFMAP_INLINE void set_seat(std::size_t index, Seat holder) noexcept {
    seat_at(index).exchange(holder, seq_cst);
    fence_after_modify();
  }
  BUFMAP_INLINE void leave_seat(std::size_t index) noexcept { set_seat(index, 0); }
  // For a holder that has kWriter, whose end publishes this.
  BUFMAP_INLINE void note_in_seat(std::size_t index, Seat holder) noexcept {
    seat_at(index).store(holder, release);
  }
  // For a holder that has just left, or stopped reading.
  BUFMAP_INLINE void wake_drainers() noexcept {
    if ((state_.load(relaxed) & kDrainers) != 0) [[unlikely]] {
      wake(kDrainers, kDrainers);
    }
  }

  BUFMAP_INLINE std::uint32_t seat(unsigned index) const noexcept {
    return seats_[index].load(acquire);
  }
  // Subtracting one from every seat borrows only at an empty one.
  BUFMAP_INLINE bool is_full() const noexcept {
    const std::uint64_t seats = seat_bits();
    return ((seats - kReaderBits) & ~seats & kReaderBits << 15) == 0;
  }
  // Whether a seat has a pin, or with kReaderBits, the shared lock.
  BUFMAP_INLINE bool is_held(std::uint64_t bits = kSeatBits) const noexcept {
    return (seat_bits() & bits) != 0;
  }

  // Whether done(state) came to hold within the spin.
  template <class Done>
  bool spin(Done done, Instant first_pause = Spin::kBrief) const noexcept {
    for (Spin spin(first_pause); spin.pause();) {
      if (done(state())) {
        return true;
      }
    }
    return false;
  }
  // Sleeps once with `flags` set, unless done(state) holds. It may return early, and is false at
  // the deadline.
  template <class Done>
  bool sleep(Instant deadline, Word flags, Done done) noexcept {
    const Word seen = set(flags) | flags;
    fence_after_modify();  // Pairs with the fences in set_seat() and its kin.
    return done(seen) || sleep_on(&state_, static_cast<std::uint32_t>(seen), deadline,
                                  static_cast<std::uint32_t>(flags));
  }
  // Waits until done(state) holds. False at the deadline.
  template <class Done>
  BUFMAP_INLINE bool await(Instant deadline, Done done, Word flags = kSleepers) noexcept {
    while (!done(state())) {
      if (deadline == kAtOnce || !(spin(done) || sleep(deadline, flags, done))) {
        return false;
      }
    }
    return true;
  }
  BUFMAP_INLINE void wake_if_awaited(Word seen) noexcept {
    if ((seen & (kSleepers | kQueues)) != 0) [[unlikely]] {
      wake(kSleepers | kQueues, kSleepers | kQueues);
    }
  }
  // It wakes the heads of the queues, unless the lock is taken again, since its holder will.
  BUFMAP_INLINE void wake_after_unlock(Word seen) noexcept {
    if ((seen & (kSleepers | kQueues)) != 0) [[unlikely]] {
      wake(kSleepers | ((state() & kWriter) == 0 ? kQueues : 0), kSleepers);
    }
  }
  // For a waiter that may have had a `queue`'s wake-up: see lock_wait.hpp.
  void hand_on(Word queue, const Key& key) noexcept {
    const Word seen = set(queue);
    if (!holds(key)) {
      wake(queue, queue);
    } else if ((seen & kWriter) == 0) {
      wake(queue, 0);
    }
  }

 private:
  friend class Overflow;

  // By its offset, which a Place has, or GCC would halve that and double it again.
  BUFMAP_INLINE Atomic<Seat>& seat_at(std::size_t index) noexcept {
    return *reinterpret_cast<Atomic<Seat>*>(reinterpret_cast<std::byte*>(seats_) +
                                            index * sizeof(Seat));
  }
  // The seats, the first in the lowest quarter of the word.
  BUFMAP_INLINE std::uint64_t seat_bits() const noexcept {
#ifdef BUFMAP_OBSERVED
    return seat(0) | seat(1) << 16 | std::uint64_t{seat(2)} << 32 | std::uint64_t{seat(3)} << 48;
#else
    // On every supported processor an aligned load of all the seats is a load of each.
    using All [[gnu::may_alias]] = std::uint64_t;
    return __atomic_load_n(reinterpret_cast<const All*>(seats_), __ATOMIC_ACQUIRE);
#endif
  }

  // Wakes the sleepers of those `kinds` that are flagged. Of a queue that is not among `whole`, it
  // wakes only the head.
  [[gnu::noinline]] void wake(Word kinds, Word whole) noexcept {
    Word seen = state_.load(relaxed);
    const auto woken = [&] { return (seen & ~(kinds | kWakeups)) | ((seen + kWakeup) & kWakeups); };
    while ((seen & kinds) != 0 && !state_.compare_exchange(seen, woken(), relaxed, relaxed)) {
    }
    const auto wake_up_to = [&](int most, Word among) {
      if (const Word flags = seen & kinds & among; flags != 0) {
        os::futex_wake(&state_, most, static_cast<std::uint32_t>(flags));
      }
    };
    wake_up_to(kAllSleepers, whole);
    wake_up_to(2, kReadersSleep & ~whole);
    wake_up_to(1, kWritersSleep & ~whole);
  }

  Atomic<std::uint64_t> overflow_[kOverflowEntries];  // They may be for any buffers.

 protected:
  Atomic<Seat> seats_[kSeats];
};

static_assert(sizeof(Descriptor) == kDescriptorBytes && kSeats == 4);

}  // namespace bufmap::detail::pool
