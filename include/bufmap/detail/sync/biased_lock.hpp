// The scalable lock's protocol: a compact lock, and a line for each client that lets a reader go
// round it. The idea is that of BRAVO (Dice and Kogan, 2019).
//
// States of the bias:
//   on        a reader marks its own line, and is in if the bias is then still on
//   light     the same, if it has seen no writer in between; it is for at most two lines
//   revoking  readers use the compact lock, but some may still be in through their lines
//   off       readers use the compact lock, and nobody is in through a line
//
// Invariants.
//   1. Only a holder of the compact lock changes the bias: a writer towards off, a reader to on.
//   2. A writer is in once it holds the compact lock and the bias is off.
//   3. A reader marks its line and then reads the bias. A writer revokes the bias and then reads
//      the lines. Each fences in between, so at least one of the two sees the other. Under a light
//      bias they meet at the compact lock instead, which saves the writer its fence. Hundreds of
//      readers would queue for that lock's line after each write.
//   4. A writer flags a line before it sleeps on it, and a reader looks for the flag after it has
//      cleared its mark. A fence between those two would double the cost of a read, so the reader
//      can miss a flag that is set while its store is in flight. The writer therefore sleeps for a
//      bounded time, and exclusion never depends on the flag.
//   5. A revocation leaves a debt in proportion to the lines that it read. Each read through the
//      compact lock takes its share of that from the phase in its own line, and only one whose
//      phase wraps may restore the bias. So however frequent writers are, they add a bounded share
//      to the compact lock's cost. Reading two lines is too cheap to leave a debt.
//   6. A reader is in the compact lock's count only during a visit, when its line's count is odd.
//      The draining writer reads every line, the lock and every line again. If it finds no visit
//      and no change, all who were counted are dead, and it takes them out.
//
// Progress. As the compact lock. While the bias is on, a read is wait-free and writes only its own
// line. Revocation ends, because a reader that has seen it no longer marks its line. A reader may
// die at any step, also while it owes a wake-up, so whoever may wait for one sleeps a bounded time.
#pragma once

#include <bufmap/detail/os/client_slots.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/sync/compact_lock.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>

namespace bufmap::detail {

class DeathWatch;

struct alignas(kLineBytes) ReaderLine {
  Atomic<std::uint32_t> mark;  // Written by the line's client only.
  Atomic<std::uint32_t> flag;  // Written by the revoking writer only.
  Owner owner;
  // The low half counts the beginnings and ends of visits, and the high half is the phase.
  Atomic<std::uint64_t> visits;
};

// Zeroed memory is an unlocked lock with its bias on. Its lines follow it in memory, and each
// serves one client at a time.
class BiasedLock {
 public:
  // Makes writers read a line, and all below it. A client calls it before it first uses its own.
  void cover(std::uint32_t index) noexcept;
  std::uint32_t covered() const noexcept { return covered_.load(seq_cst); }

  ReaderLine* lines() noexcept { return std::launder(reinterpret_cast<ReaderLine*>(this + 1)); }
  ClientSlots clients(std::uint32_t count) noexcept {
    std::byte* const first = reinterpret_cast<std::byte*>(lines()) + offsetof(ReaderLine, owner);
    return {free_line_, reinterpret_cast<Owner*>(first), count, sizeof(ReaderLine)};
  }
  // Frees the lines of dead clients, and ends their shared holds. Returns how many there were.
  std::size_t recover(std::uint32_t count) noexcept;

  // These two return false at the deadline, which may be kAtOnce or kNever.
  BUFMAP_INLINE bool lock_shared(ReaderLine& line, Instant deadline) noexcept {
    if (const std::uint32_t bias = bias_.load(relaxed); is_on(bias)) [[likely]] {
      if (try_mark(line, bias)) [[likely]] {
        return true;
      }
    } else if (deadline == kNever) [[likely]] {
      const bool wraps = advance(line, share_of(bias) + 1);  // It begins a visit, and repays.
      if (lock_.add_reader(acq_rel)) [[likely]] {
        return wraps ? restore_bias() : void(), true;
      }
    }
    return deadline == kNever ? (lock_counted(line), true) : try_counted(line, deadline);
  }
  BUFMAP_INLINE bool lock(Instant deadline) noexcept {
    if (__builtin_expect(lock_.lock(kAtOnce), true)) {  // GCC 12 overrules [[likely]] here.
      return end_bias(deadline);
    }
    return lock_slowly(deadline);
  }

  BUFMAP_INLINE void unlock_shared(ReaderLine& line) noexcept {
    if (line.mark.load(relaxed) != 0) [[likely]] {
      return unmark(line);
    }
    const CompactLock::Word before = lock_.remove_reader();
    end_visit(line);
    lock_.wake_drainer(before);
  }
  BUFMAP_INLINE void unlock() noexcept { lock_.unlock(); }
  // The store comes after the hold, and before any wake-up, which thus stays a tail call.
  BUFMAP_INLINE void unlock_and_store(std::uint64_t& word, std::uint64_t value) noexcept {
    const CompactLock::Word before = lock_.end_hold(0);
    word = value;
    lock_.wake_waiters(before);
  }
  // The hold becomes counted.
  BUFMAP_INLINE void downgrade(ReaderLine& line) noexcept {
    begin_visit(line);
    lock_.downgrade();
  }

  BUFMAP_INLINE static void unmark(ReaderLine& line) noexcept {
    line.mark.store(0, release);
    std::atomic_signal_fence(seq_cst);  // The compiler, at least, keeps these two in order.
    if (line.flag.load(relaxed) != 0) [[unlikely]] {
      wake_writer(line);
    }
  }

 private:
  // Above kRevoking and kOff is a read's share of the debt, negated.
  static constexpr std::uint32_t kOn = 0, kRevoking = 1, kOff = 2, kLight = 4, kShareUnit = 8;

  static bool is_on(std::uint32_t bias) noexcept { return (bias & ~kLight) == kOn; }
  static std::uint64_t share_of(std::uint32_t bias) noexcept { return std::uint64_t{bias} << 32; }

  // If this is false, the line is marked all the same.
  BUFMAP_INLINE bool try_mark(ReaderLine& line, std::uint32_t bias) noexcept {
    line.mark.exchange(1, seq_cst);
    // These pair with the releases in CompactLock::end_hold() and restore_bias().
    const CompactLock::Word word = bias == kOn ? 0 : lock_.state_.load(seq_cst);
    const CompactLock::Word writer = word & CompactLock::kWriter;
    return __builtin_expect((writer | (bias_.load(seq_cst) ^ bias)) == 0, true);
  }
  BUFMAP_INLINE bool end_bias(Instant deadline) noexcept {
    if ((bias_.load(relaxed) & kOff) != 0) [[likely]] {
      return true;
    }
    return revoke(deadline);
  }

  // Returns whether the phase has wrapped, as it all but always does without a debt.
  BUFMAP_INLINE static bool advance(ReaderLine& line, std::uint64_t amount) noexcept {
    const std::uint64_t before = line.visits.load(relaxed);
    line.visits.store(before + amount, release);  // Pairs with the acquire in count_visits().
    return before + amount >= before;
  }
  BUFMAP_INLINE static void begin_visit(ReaderLine& line) noexcept {
    advance(line, 1);
    fence(release);  // Pairs with the acquire in recount().
  }
  BUFMAP_INLINE static void end_visit(ReaderLine& line) noexcept { advance(line, 1); }

  // These are out of line, and take few arguments, to keep std::shared_lock's members within GCC's
  // limit for inlining. As calls they would store its fields, and a locked step waits for that.
  BUFMAP_API void lock_counted(ReaderLine& line) noexcept;
  BUFMAP_API bool try_counted(ReaderLine& line, Instant deadline) noexcept;
  BUFMAP_API void restore_bias() noexcept;
  BUFMAP_API static void wake_writer(ReaderLine& line) noexcept;
  BUFMAP_API bool lock_slowly(Instant deadline) noexcept;
  // The caller holds the compact lock. At the deadline this releases it, and returns false.
  BUFMAP_API bool revoke(Instant deadline) noexcept;

  void repay(ReaderLine& line) noexcept;
  bool wait_as_reader(ReaderLine& line, Instant deadline) noexcept;
  bool revoke_slowly(Instant deadline) noexcept;
  bool wait_for_mark(ReaderLine& line, Instant deadline) noexcept;
  void keep_watch(DeathWatch& watch) noexcept;
  bool is_recounting() const noexcept;
  void recount() noexcept;

  // Every reader reads this line, and hardly anybody writes it.
  alignas(kLineBytes) Atomic<std::uint32_t> bias_{kOn};
  Atomic<std::uint32_t> covered_{0};

  alignas(kLineBytes) CompactLock lock_;
  Atomic<std::uint32_t> writes_{0};  // The compact lock's count of them, when a phase last wrapped.
  Atomic<std::uint32_t> cut_visits_{0};  // That ended in a death, since the last recount.
  Atomic<std::uint32_t> looks_{0};       // For the waiters' DeathWatch.
  ClientSlots::Hint free_line_{0};
};

}  // namespace bufmap::detail
