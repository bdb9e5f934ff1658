// A bank of eight buffers. A buffer's state is one byte, and each change of it is one store.
//
//   state              reached from            the bytes may be
//   empty              any but writing         nothing; its page number means nothing either
//   reading            empty, or valid, clean  touched only by the client that loads them
//   valid              reading, or the below   read and changed
//   valid and writing  valid and dirty         read
//   valid and syncing  writing                 read and changed
//   torn               valid, after a death    only zeroed; they are never written out
//
// Invariants.
//   1. States and page numbers change only under the mutex. No two buffers have one page number.
//   2. A buffer gets a new page, and a page is edited, only while the readers are drained and the
//      version is odd. So a reader that holds the lock, or that sees one even version before and
//      after its reads, has read the page that it asked for, and no edit in part.
//   3. One client signs a buffer for I/O, and does that with no lock held.
//   4. `dirty` is cleared as a write begins, and set again if any step up to the sync fails or the
//      writer dies. So a clean buffer that is not in I/O equals what is durable.
//   5. A client may die between any two stores. Only an edit needs repair by the next holder of the
//      mutex, who finds the version odd. A page that was clean is dropped, which undoes the edit.
//      Any other is torn.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/slru.hpp>

#include <cstddef>
#include <cstdint>

#include "os/wait.hpp"
#include "slru/bank_lock.hpp"

namespace bufmap::detail {

inline constexpr std::uint64_t kNoPage = Slru::kMaxPage + 1;

class alignas(kLineBytes) SlruBank {
 public:
  static constexpr std::size_t kWays = Slru::kBankBuffers;
  static constexpr std::size_t kAbsent = kWays;

  using State = std::uint8_t;
  static constexpr State kEmpty = 0, kValid = 1, kDirty = 2, kTorn = 4;
  static constexpr State kReading = 8, kWriting = 16, kSyncing = 32;
  static constexpr State kInIo = kReading | kWriting | kSyncing;

  // Makes an empty bank of zeroed memory.
  void initialize() noexcept;
  // Version 1 left the page numbers and the LSNs where they are now. This may be repeated.
  void convert(std::uint32_t valid_ways, std::uint32_t dirty_ways) noexcept;

  // These need no lock, on the terms of invariant 2.

  BankLock& reader_lock() noexcept { return lock_; }

  std::uint64_t page(std::size_t way) const noexcept { return pages_[way].load(relaxed); }
  // Pairs with the release in set_state().
  State state(std::size_t way) const noexcept { return states_[way].load(acquire); }

  // The buffer may be empty. There is no branch, so that a hit costs the same in every way.
  BUFMAP_INLINE std::size_t find(std::uint64_t number) const noexcept {
    std::size_t found = kAbsent;
#pragma GCC unroll 8
    for (std::size_t way = 0; way < kWays; ++way) {
      found = page(way) == number ? way : found;
    }
    return found;
  }
  BUFMAP_INLINE std::size_t find_valid(std::uint64_t number) const noexcept {
    const std::size_t way = find(number);
    return way != kAbsent && (state(way) & kValid) != 0 ? way : kAbsent;
  }

  // Pairs with the release in end_changes().
  std::uint64_t version() const noexcept { return version_.load(acquire); }
  bool is_unchanged_since(std::uint64_t seen) const noexcept {
    fence(acquire);  // Pairs with the fence in begin_changes().
    return version_.load(relaxed) == seen && seen % 2 == 0;
  }

  // Dates a buffer's last use `ticks` after the bank's. With none, the buffers in use share one
  // date, and then nothing is written. A race can blur the order, and harms nothing else.
  BUFMAP_INLINE void touch(std::size_t way, std::uint32_t ticks) noexcept {
    if (last_use_[way].load(relaxed) != clock_.load(relaxed)) {
      date(way, ticks);
    }
  }
  BUFMAP_INLINE void date(std::size_t way, std::uint32_t ticks) noexcept {
    const std::uint32_t now = clock_.load(relaxed) + ticks;
    if (ticks != 0) {
      clock_.store(now, relaxed);
    }
    last_use_[way].store(now, relaxed);
  }

  BUFMAP_INLINE void lock(ProcessId self) noexcept {
    lock_.lock(self);
    if (is_changing()) [[unlikely]] {
      repair_edit();
    }
  }

  // The rest is for the holder of the mutex.

  // Sleepers are woken only once the mutex is free: they need it, and may preempt their waker.
  BUFMAP_INLINE void unlock() noexcept {
    end_changes();
    const WaySet due = due_;
    if (due != 0) [[unlikely]] {
      due_ = 0;
    }
    lock_.unlock();
    if (due != 0) [[unlikely]] {
      os::futex_wake(&io_round_, kAllSleepers, due);
    }
  }

  // Shuts out all readers until unlock(). It fails as BankLock::drain() does.
  BUFMAP_INLINE bool begin_changes(ProcessId self) noexcept {
    if (!is_changing()) {
      if (!lock_.drain(self)) [[unlikely]] {
        return false;
      }
      version_.store(version_.load(relaxed) + 1, relaxed);
      fence(release);
    }
    return true;
  }

  // Records whose bytes the holder may change until unlock(), in case it dies.
  void begin_edit(std::size_t way) noexcept {
    BUFMAP_ASSERT(is_changing() && (state(way) & kWriting) == 0);
    const bool undoable = state(way) == kValid || state(way) == kReading;
    edit_.store(static_cast<std::uint8_t>(kEditing | (undoable ? kUndoable : 0) | way), relaxed);
    fence(release);  // The record is in memory before any of the edit is.
  }

  std::uint64_t lsn(std::size_t way) const noexcept { return buffers_[way].lsn; }
  void mark_dirty(std::size_t way, std::uint64_t lsn) noexcept {
    BUFMAP_ASSERT((state(way) & (kValid | kWriting)) == kValid);
    if (lsn > buffers_[way].lsn) {
      buffers_[way].lsn = lsn;
    }
    if ((state(way) & kDirty) == 0) {
      states_[way].store(state(way) | kDirty, release);
    }
  }

  // An empty buffer, else the least recently used idle one, else one in I/O, else a torn one.
  std::size_t victim() const noexcept;

  // Takes a clean buffer from its page, and keeps it `reading` for the caller.
  void reserve(std::size_t way, ProcessId self) noexcept;
  // Gives a reserved buffer its page.
  void assign(std::size_t way, std::uint64_t number) noexcept;
  void begin_write(std::size_t way, ProcessId self) noexcept;
  void end_write(std::size_t way, bool durable) noexcept;
  void set_state(std::size_t way, State to) noexcept;

  // These two unlock the bank for a while. The first returns once the buffer has changed.
  void wait_for_io(std::size_t way, ProcessId self) noexcept;
  // Ends the I/O of dead clients. False if a page is torn.
  bool recover_io(ProcessId self) noexcept;

 private:
  using WaySet = std::uint8_t;  // A bit for each way, which is also its sleepers' futex mask.
  static constexpr std::uint8_t kEditing = 8, kUndoable = 16;  // Beside a way, in `edit_`.

  struct Buffer {
    std::uint64_t lsn;
    ProcessId io_owner;  // It means nothing unless the buffer is in I/O.
  };

  bool is_changing() const noexcept { return version_.load(relaxed) % 2 != 0; }
  BUFMAP_INLINE void end_changes() noexcept {
    if (is_changing()) {
      edit_.store(0, release);
      version_.store(version_.load(relaxed) + 1, release);
    }
  }
  void repair_edit() noexcept;
  void abandon_io(std::size_t way) noexcept;

  // The line that the lock's clients write. Version 1's lock came first: see version1.cpp.
  [[maybe_unused]] std::uint64_t retired_lock_[2];
  BankLock lock_;

  // The lines that hits seldom write.
  Atomic<std::uint64_t> pages_[kWays];
  Buffer buffers_[kWays];
  Atomic<std::uint64_t> version_;
  Atomic<State> states_[kWays];
  Atomic<std::uint32_t> last_use_[kWays];
  Atomic<std::uint32_t> clock_;
  Atomic<std::uint32_t> io_round_;  // Moves when an awaited buffer changes state.
  Atomic<std::uint8_t> edit_;
  WaySet awaited_;
  WaySet due_;  // Whose sleepers the holder has yet to wake.
  DeathWatch::Looks io_looks_;
};
static_assert(sizeof(SlruBank) == 384, "Slru::bytes() is the same for every layout");

}  // namespace bufmap::detail
