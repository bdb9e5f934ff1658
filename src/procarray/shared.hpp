// The proc array's shared state, and the steps that change it.
//
// An xid is pending, then listed, then ended.
//  - Pending: assigned, under `xid_lock`, which appends its owner to a ring. Exactly the xids in
//    [xmax, next_xid) are pending. Snapshots take those for running without looking.
//  - Listed: moved from the ring into the dense arrays, in xid order, under the exclusive `lock`.
//    Whoever ends an xid first lists all up to it, so none below xmax can be missed.
//  - Ended: removed from the arrays, under the same hold of `lock`. Transactions that find it
//    taken are ended together, by one of them: see group_commit.cpp.
//
// So the arrays change only under the exclusive lock. A scan under the shared lock reads plain
// memory, assigning an xid disturbs no reader, and `generation` moves whenever an xid ends.
// Only transactions with an xid have an entry, so idle backends and readers cost a snapshot
// nothing.
//
// A snapshot's xmin depends on the generation alone and never goes back. The horizon is the least
// of the current such xmin and of those that backends have published; see horizons().
//
// Everything blocks but publishing and withdrawing an xmin. `xid_lock` is taken before `lock`. A
// step that takes a lock needs a marked caller, and may fail with client_died: see locks.hpp.
#pragma once

#include <bufmap/procarray.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

#include "procarray/layout.hpp"
#include "slru/xids.hpp"

namespace bufmap::detail {

// A view of the header and the arrays that follow it.
class SharedProcArray {
 public:
  using Slot = std::uint32_t;

  // How one who waits for a lock looks for a dead holder. A recoverer takes no turns, since it may
  // know of deaths that others cannot see.
  enum class Waiter { plain, holding_xid_lock, recoverer };

  struct Horizons {
    Xid oldest_xmin;
    Xid oldest_in_use;  // Vacuums included.
  };

  static std::size_t bytes(const ProcArrayRecord& config) noexcept;
  explicit SharedProcArray(ProcArrayHeader& header) noexcept;

  ProcArrayHeader& header() const noexcept { return header_; }
  ClientSlots clients() const noexcept {
    return {header_.free_slot, owners_, static_cast<Slot>(header_.config.max_clients)};
  }
  PublishedXmin& xmin(Slot slot) const noexcept;

  // A slot's first xid is its top xid, and the rest, until end_transaction(), are subxids.
  Result<Xid> assign(Slot slot, bool vacuum) const noexcept;
  // Ends all of the slot's xids, of which `latest` is the last. The slot has no xmin. After a
  // failure they may yet be ended, and the caller must change neither them nor its xmin.
  Status end_transaction(Slot slot, Xid latest) const noexcept;
  // Ends all but the first `kept` of the slot's running subxids.
  Status end_subxids(Slot slot, Xid latest, std::size_t kept) const noexcept;

  // This is in snapshots.cpp and needs `lock`, shared. It returns 0, or else changes nothing and
  // returns the size that `out` must have.
  std::size_t copy_running(std::span<std::uint32_t> out, SnapshotBounds& bounds) const noexcept;

  Result<Horizons> horizons(Waiter waiter = Waiter::plain) const noexcept;

  // These are in recovery.cpp. The first two need no mark.
  Result<Horizons> horizons_for_visitor() const noexcept;
  std::size_t recover() const noexcept;
  // Takes the lock, or returns false once the array is abandoned.
  bool wait_for(LWLock& lock, LockMode mode, Waiter waiter) const noexcept;

  Status check() const noexcept {
    return header_.abandoned.load(relaxed) == 0 ? Status::ok : Status::client_died;
  }

 private:
  struct Layout;

  ClientSlots visitors() const noexcept {
    return {header_.free_visitor, header_.visitors, ProcArrayHeader::kVisitors};
  }
  std::size_t recover_visitors() const noexcept;
  template <class Repair>
  void under_both_locks(Repair repair) const noexcept;

  std::size_t copy_mixed(std::span<std::uint32_t> room, SnapshotBounds& bounds) const noexcept;

  // These are in group_commit.cpp. end_group() needs `lock`, exclusively, and returns whether
  // wake_group() is due.
  Status end_in_group(Slot slot) const noexcept;
  bool end_group() const noexcept;
  void wake_group() const noexcept;

  // These need `lock`, exclusively.
  void list_before(Xid end) const noexcept;
  void unlist(Slot slot) const noexcept;
  void next_generation() const noexcept;

  // These need `xid_lock`.
  Status make_room_in_ring(Xid next) const noexcept;
  Status check_age(Xid next) const noexcept;

  std::uint32_t* subxid_cache(Slot slot) const noexcept {
    return subxid_caches_ + slot * header_.config.cached_subxids;
  }

  // These declare plain accesses to the seam. `xmax` stands for the counts beside it too.
  template <class T>
  BUFMAP_INLINE static T& written(T& field) noexcept {
    os::note_write(&field, sizeof field);
    return field;
  }
  BUFMAP_INLINE void note_scan() const noexcept {
    os::note_read(&header_.xmax, sizeof(Xid));
    os::note_read(xids_, header_.entries * sizeof *xids_);
    os::note_read(flags_, header_.entries);
  }

  ProcArrayHeader& header_;

  // By entry: what a snapshot scans. Each array is padded to whole lines.
  std::uint32_t* xids_;
  std::uint8_t* subxid_counts_;
  EntryFlags* flags_;
  Slot* slots_;

  // By slot.
  std::uint32_t* entry_numbers_;  // The entry plus one, or 0.
  PublishedXmin* xmins_;
  Owner* owners_;
  std::uint32_t* subxid_caches_;

  std::uint32_t* ring_;  // By xid: the slot, shifted left over a bit for vacuum.
  std::size_t ring_size_;
  std::size_t xmin_lines_;
};

}  // namespace bufmap::detail
