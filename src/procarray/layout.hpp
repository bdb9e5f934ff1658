// The proc array's header and its published xmins, as they are stored. shared.hpp has the
// algorithm.
//
// Version 2 gave the top bit of an xmin to the mark in locks.hpp, and put its visitors and its
// group in what was padding. So an array of version 1 is one of version 2 with another stamp.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/client_slots.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/lwlock.hpp>
#include <bufmap/xid.hpp>

#include <atomic>
#include <bit>
#include <cstdint>

#include "os/wait.hpp"
#include "slru/xids.hpp"

namespace bufmap::detail {

inline constexpr Xid kFirstXidLimit = Xid{1} << 62;  // A published xmin has this many values.

struct ProcArrayRecord {
  std::uint64_t max_clients, first_xid, cached_subxids, max_xid_age;
};
static_assert(sizeof(ProcArrayRecord) == 32);

struct ProcArrayHeader {
  static constexpr Format kFormat{magic("bm-procs"), 2};
  static constexpr Format kFirstFormat{kFormat.magic, 1};
  static constexpr std::uint32_t kVisitors = 8;

  Stamp stamp;
  ProcArrayRecord config;
  ClientSlots::Hint free_slot;
  Atomic<std::uint32_t> abandoned;  // Not zero once a lock is known to have a dead holder.
  DeathWatch::Looks looks;
  Atomic<std::uint32_t> has_map;  // Not zero once a map has been found fit: see join().

  alignas(kLineBytes) LWLock xid_lock;
  Atomic<Xid> next_xid;
  Xid ring_limit;  // Xids from here on may find the ring full.
  Xid age_limit;   // Xids past this may be too far ahead.

  alignas(kLineBytes) LWLock lock;
  Atomic<std::uint64_t> open_group;  // See group_commit.cpp, as for `ended_groups`.

  alignas(kLineBytes) Atomic<std::uint64_t> generation;
  Xid xmax;
  std::uint32_t entries;
  std::uint32_t subxids;  // The sum of the entries' counts.
  Atomic<std::uint32_t> ended_groups;

  alignas(kLineBytes) Atomic<std::uint64_t> horizon;
  ClientSlots::Hint free_visitor;
  DeathWatch::Looks visitor_looks;
  Owner visitors[kVisitors];
};
static_assert(sizeof(ProcArrayHeader) == 5 * kLineBytes);

// An entry's flags: [reach:6][overflowed:1][vacuum:1].
struct EntryFlags {
  static constexpr std::uint8_t kVacuum = 1, kOverflowed = 2;

  bool is_vacuum() const { return (bits & kVacuum) != 0; }
  bool is_overflowed() const { return (bits & kOverflowed) != 0; }

  // The newest subxid is `distance` past the last cached one. The entry has room only for the
  // width of that number.
  EntryFlags overflowed_by(std::uint32_t distance) const {
    const auto width = static_cast<unsigned>(std::bit_width(distance));
    return {static_cast<std::uint8_t>(width << 2 | kOverflowed | (bits & kVacuum))};
  }
  // No subxid lies further past the last cached one. Version 1 recorded no width.
  std::uint32_t reach() const { return (1U << (bits >> 2 != 0 ? bits >> 2 : 31)) - 1; }

  std::uint8_t bits;
};

// A backend's xmin, or none, and its mark: [marked:1][xmin:62][vacuum:1]. Only the slot's holder
// stores to it. Every store releases, so that the reads of earlier snapshots precede a horizon that
// passes them.
//
// A backend that waits in a group has no xmin, and keeps its link there: in the high half of an xid
// whose low half is zero, which is never assigned.
class PublishedXmin {
 public:
  void publish(Xid xmin, bool vacuum, bool marked) {
    set((marked ? kMarked : 0) | xmin % kFirstXidLimit << 1 | (vacuum ? 1 : 0));
  }
  void withdraw() { set(0); }

  void set_link(std::uint32_t link) { publish(Xid{link} << 32, false, /*marked=*/true); }
  std::uint32_t link() const { return low_half((get() & ~kMarked) >> 33); }

  // A process dies between two instructions, so only the compiler could move a lock past these.
  void mark() {
    set(word_.load(relaxed) | kMarked);
    std::atomic_signal_fence(seq_cst);
  }
  void unmark() { set(word_.load(relaxed) & ~kMarked); }
  bool is_marked() const { return (get() & kMarked) != 0; }

  struct Value {
    Xid xmin;  // If it is not assignable, there is none.
    bool vacuum;
  };
  Value read(Xid first_xid) const {
    const std::uint64_t word = get() & ~kMarked;
    const Xid low_bits = word >> 1;
    return {low_bits < first_xid ? low_bits + kFirstXidLimit : low_bits, word % 2 != 0};
  }

 private:
  static constexpr std::uint64_t kMarked = std::uint64_t{1} << 63;

  std::uint64_t get() const { return word_.load(acquire); }  // Pairs with set().
  void set(std::uint64_t word) { word_.store(word, release); }

  Atomic<std::uint64_t> word_;
};

}  // namespace bufmap::detail
