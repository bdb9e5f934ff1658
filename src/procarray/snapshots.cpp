// Taking snapshots and searching them.
//
// A snapshot's array holds its xids, and then two words for each overflowed transaction: the last
// subxid that it cached, and how far past that the others reach. Only an xid in such a range needs
// the parent map.
#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "procarray/backend.hpp"
#include "procarray/locks.hpp"
#include "procarray/xid_scan.hpp"

namespace bufmap::detail {
namespace {

constexpr std::size_t kWordsPerOverflow = 2;

}  // namespace

// Usually no entry has subxids or flags, and the snapshot is one array.
inline std::size_t SharedProcArray::copy_running(std::span<std::uint32_t> out,
                                                 SnapshotBounds& bounds) const noexcept {
  note_scan();
  const std::size_t entries = header_.entries;
  const Xid xmax = header_.xmax;
  if (header_.subxids != 0 || entries > out.size() || !xid_scan::all_zeros(&flags_->bits, entries))
      [[unlikely]] {
    return copy_mixed(out, bounds);
  }
  const XidAge oldest = xid_scan::copy_xids({xids_, entries}, low_half(xmax), out.data());
  bounds = {xmax - static_cast<Xid>(oldest), xmax, entries, 0};
  return 0;
}

// Runs of entries with neither flags nor subxids are copied by vectors, and the rest one by one.
[[gnu::noinline]] std::size_t SharedProcArray::copy_mixed(std::span<std::uint32_t> room,
                                                          SnapshotBounds& bounds) const noexcept {
  const std::size_t entries = header_.entries;
  // An overflowed entry has at least one cached subxid.
  const std::size_t most_overflows = std::min(header_.entries, header_.subxids);
  const std::size_t needed = entries + header_.subxids + kWordsPerOverflow * most_overflows;
  if (needed > room.size()) {
    return needed;
  }
  std::uint32_t* const out = room.data();
  const std::uint32_t xmax = low_half(header_.xmax);
  std::uint32_t* const ranges = out + entries + header_.subxids;  // Until the count is known.
  std::size_t count = 0;
  std::uint32_t overflows = 0;
  XidAge oldest = 0;
  os::note_read(subxid_counts_, entries);
  for (std::size_t entry = 0; entry < entries;) {
    const EntryFlags flags = flags_[entry];
    const std::size_t subxids = subxid_counts_[entry];
    if (flags.bits == 0 && subxids == 0) {
      const std::size_t run =
          xid_scan::skip_zeros(&flags_->bits, subxid_counts_, entry, entries) - entry;
      oldest = std::max(oldest, xid_scan::copy_xids({xids_ + entry, run}, xmax, out + count));
      count += run;
      entry += run;
      continue;
    }
    if (!flags.is_vacuum()) {
      os::note_read(&slots_[entry], sizeof(Slot));
      const std::uint32_t* cache = subxid_cache(slots_[entry]);
      os::note_read(cache, subxids * sizeof *cache);
      oldest = std::max(oldest, portable::copy_xids({xids_ + entry, 1}, xmax, out + count));
      std::copy_n(cache, subxids, out + count + 1);
      count += 1 + subxids;
      if (flags.is_overflowed()) {
        std::uint32_t* range = ranges + kWordsPerOverflow * overflows++;
        range[0] = cache[subxids - 1];
        range[1] = flags.reach();
      }
    }
    ++entry;
  }
  BUFMAP_ASSERT(out + count <= ranges && overflows <= most_overflows);
  if (overflows != 0) {
    std::memmove(out + count, ranges, kWordsPerOverflow * overflows * sizeof *ranges);
  }
  bounds = {header_.xmax - static_cast<Xid>(oldest), header_.xmax, count, overflows};
  return 0;
}

// Wait-free. While no xmin is published the horizon may pass the snapshot, though only after the
// generation has moved. So publish, then look: of this fence and the one in horizons(), the later
// sees what came before the other, which is either the xmin or the new generation.
inline bool Backend::try_reuse(const Snapshot& snapshot) noexcept {
  const Atomic<std::uint64_t>& generation = array_.header().generation;
  const std::uint64_t taken_in = snapshot.generation_;
  if (snapshot.taker_ != id_ || taken_in != generation.load(relaxed)) [[unlikely]] {
    return false;
  }
  if (published_) {
    return true;
  }
  xmin_.publish(snapshot.xmin(), vacuum_, /*marked=*/false);
  fence(seq_cst);  // Pairs with the fence in SharedProcArray::horizons().
  if (taken_in != generation.load(relaxed)) [[unlikely]] {
    xmin_.withdraw();
    return false;
  }
  published_ = true;
  return true;
}

// It is out of line, so that a reuse saves no registers for it, and has the usual copy inlined.
[[gnu::noinline, gnu::flatten]] Status Backend::take_fresh(Snapshot& snapshot) noexcept {
  ProcArrayHeader& header = array_.header();
  for (;;) {
    std::size_t needed = 0;
    {
      MarkedCall call(xmin_);
      SharedArrayLock reading(array_, header.lock);
      if (!reading) [[unlikely]] {
        return Status::client_died;
      }
      needed = array_.copy_running(snapshot.xids_.span(), snapshot.bounds_);
      if (needed == 0) [[likely]] {
        snapshot.generation_ = header.generation.load(relaxed);
        snapshot.taker_ = id_;
        snapshot.reused_ = false;
        if (!std::exchange(published_, true)) {
          xmin_.publish(snapshot.xmin(), vacuum_, /*marked=*/true);
        }
        return Status::ok;
      }
    }
    if (const Status status = snapshot.xids_.grow(needed); status != Status::ok) {
      return status;
    }
  }
}

inline Status Backend::take_snapshot(Snapshot& snapshot) noexcept {
  if (const Status status = check_depth(1); status != Status::ok) {
    return status;
  }
  if (!try_reuse(snapshot)) {
    return take_fresh(snapshot);
  }
  snapshot.reused_ = true;
  return Status::ok;
}

inline Result<bool> Backend::search(const Snapshot& snapshot, Xid xid) noexcept {
  const std::span<const std::uint32_t> listed = snapshot.xids();
  if (xid_scan::contains(listed, low_half(xid))) {
    return true;
  }
  bool in_range = false;
  for (std::size_t i = 0; i < snapshot.bounds_.overflows; ++i) {
    const std::uint32_t* range = &snapshot.xids_[listed.size() + kWordsPerOverflow * i];
    in_range |= low_half(xid) - range[0] <= range[1];
  }
  if (!in_range || !is_assignable(xid)) {
    return false;
  }
  const Result<Xid> top =
      parents_ ? parents_->topmost(xid, snapshot.xmin()) : Status::no_parent_map;
  if (!top) {
    return top.status();
  }
  return *top != xid && *top >= snapshot.xmin() && xid_scan::contains(listed, low_half(*top));
}

}  // namespace bufmap::detail

// These are defined here so that the above is inlined into them.
namespace bufmap {

Status ProcArray::Client::take_snapshot(Snapshot& snapshot) noexcept {
  return state_->take_snapshot(snapshot);
}

Result<bool> ProcArray::Client::search(const Snapshot& snapshot, Xid xid) noexcept {
  return state_->search(snapshot, xid);
}

}  // namespace bufmap
