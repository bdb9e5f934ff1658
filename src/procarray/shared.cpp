#include "procarray/shared.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "procarray/locks.hpp"

namespace bufmap::detail {
namespace {

constexpr std::size_t kXminsPerLine = kLineBytes / sizeof(PublishedXmin);

// Every snapshot writes an xmin, so slots are dealt round the lines, and share one only when more
// than this many clients have joined.
constexpr std::size_t kUnsharedXmins = 256;

}  // namespace

struct SharedProcArray::Layout {
  explicit Layout(const ProcArrayRecord& config)
      : clients(config.max_clients),
        ring_size(std::bit_ceil(2 * clients + config.cached_subxids)),
        xmin_lines(std::max(std::min(clients, kUnsharedXmins),
                            (clients + kXminsPerLine - 1) / kXminsPerLine)),
        subxid_caches(add(clients * config.cached_subxids * sizeof(std::uint32_t))) {}

  std::size_t add(std::size_t bytes) {
    return std::exchange(end, align_up(end + bytes, kLineBytes));
  }

  std::size_t clients, ring_size, xmin_lines;
  std::size_t end = sizeof(ProcArrayHeader);
  std::size_t xids = add(clients * sizeof(std::uint32_t));
  std::size_t subxid_counts = add(clients);
  std::size_t flags = add(clients);
  std::size_t slots = add(clients * sizeof(Slot));
  std::size_t entry_numbers = add(clients * sizeof(std::uint32_t));
  std::size_t ring = add(ring_size * sizeof(std::uint32_t));
  std::size_t xmins = add(xmin_lines * kLineBytes);
  std::size_t owners = add(clients * sizeof(Owner));
  std::size_t subxid_caches;
};

std::size_t SharedProcArray::bytes(const ProcArrayRecord& config) noexcept {
  return Layout(config).end;
}

SharedProcArray::SharedProcArray(ProcArrayHeader& header) noexcept : header_(header) {
  const Layout layout(header.config);
  const auto place = [&]<class T>(T*& array, std::size_t offset) {
    array = reinterpret_cast<T*>(reinterpret_cast<std::byte*>(&header) + offset);
  };
  place(xids_, layout.xids);
  place(subxid_counts_, layout.subxid_counts);
  place(flags_, layout.flags);
  place(slots_, layout.slots);
  place(entry_numbers_, layout.entry_numbers);
  place(xmins_, layout.xmins);
  place(owners_, layout.owners);
  place(subxid_caches_, layout.subxid_caches);
  place(ring_, layout.ring);
  ring_size_ = layout.ring_size;
  xmin_lines_ = layout.xmin_lines;
}

PublishedXmin& SharedProcArray::xmin(Slot slot) const noexcept {
  return xmins_[slot % xmin_lines_ * kXminsPerLine + slot / xmin_lines_];
}

Result<Xid> SharedProcArray::assign(Slot slot, bool vacuum) const noexcept {
  ExclusiveArrayLock assigning(*this, header_.xid_lock);
  if (!assigning) {
    return Status::client_died;
  }
  const Xid xid = header_.next_xid.load(relaxed);
  Status status = xid > header_.age_limit ? check_age(xid) : Status::ok;
  if (status == Status::ok && xid >= header_.ring_limit) [[unlikely]] {
    status = make_room_in_ring(xid);
  }
  if (status != Status::ok) [[unlikely]] {
    return status;
  }
  written(ring_[xid & (ring_size_ - 1)]) = slot << 1 | (vacuum ? 1 : 0);
  header_.next_xid.store(successor(xid), release);
  return xid;
}

Status SharedProcArray::check_age(Xid next) const noexcept {
  const Result<Horizons> oldest = horizons(Waiter::holding_xid_lock);
  if (!oldest) {
    return oldest.status();
  }
  header_.age_limit = oldest->oldest_in_use + header_.config.max_xid_age;
  return next <= header_.age_limit ? Status::ok : Status::xid_wraparound;
}

// Usually it only learns how far xmax has come. Taking `lock` also orders the reads of the cells
// below xmax before their reuse. Listing ends nothing, so snapshots stay reusable, unless it lets
// xmin pass a vacuum.
Status SharedProcArray::make_room_in_ring(Xid next) const noexcept {
  const ExclusiveArrayLock changing(*this, header_.lock, Waiter::holding_xid_lock);
  if (!changing) {
    return Status::client_died;
  }
  if (next - header_.xmax >= ring_size_) {
    const bool vacuum_first = ring_[header_.xmax & (ring_size_ - 1)] % 2 != 0;
    list_before(next);
    if (vacuum_first) {
      next_generation();
    }
  }
  header_.ring_limit = header_.xmax + ring_size_;
  return Status::ok;
}

// The caller sees the cells before `end`: it has held `xid_lock` since, or has acquired `next_xid`.
void SharedProcArray::list_before(Xid end) const noexcept {
  for (Xid& xid = written(header_.xmax); xid < end; xid = successor(xid)) {
    const std::uint32_t& pending = ring_[xid & (ring_size_ - 1)];
    os::note_read(&pending, sizeof pending);
    const Slot slot = pending >> 1;
    if (entry_numbers_[slot] == 0) {
      const std::uint32_t entry = header_.entries++;
      written(xids_[entry]) = low_half(xid);
      written(subxid_counts_[entry]) = 0;
      written(flags_[entry]) = {pending % 2 != 0 ? EntryFlags::kVacuum : std::uint8_t{0}};
      written(slots_[entry]) = slot;
      written(entry_numbers_[slot]) = entry + 1;
      continue;
    }
    const std::uint32_t entry = entry_numbers_[slot] - 1;
    std::uint32_t* cache = subxid_cache(slot);
    if (const std::size_t count = subxid_counts_[entry]; count < header_.config.cached_subxids) {
      written(cache[count]) = low_half(xid);
      ++written(subxid_counts_[entry]);
      ++header_.subxids;
    } else {
      written(flags_[entry]) = flags_[entry].overflowed_by(low_half(xid) - cache[count - 1]);
    }
  }
}

// The last entry fills the gap. Its flags are cleared, since all_zeros() looks past the entries.
// Those that version 1 left there only send snapshots the long way, until the entry is next used.
void SharedProcArray::unlist(Slot slot) const noexcept {
  BUFMAP_ASSERT(entry_numbers_[slot] != 0 && entry_numbers_[slot] <= header_.entries);
  const std::uint32_t entry = std::exchange(written(entry_numbers_[slot]), 0) - 1;
  const std::uint32_t last = --header_.entries;
  header_.subxids -= subxid_counts_[entry];
  if (entry != last) {
    written(xids_[entry]) = xids_[last];
    written(subxid_counts_[entry]) = subxid_counts_[last];
    written(flags_[entry]) = flags_[last];
    written(entry_numbers_[slots_[last]]) = entry + 1;
    written(slots_[entry]) = slots_[last];
  }
  written(flags_[last]) = {};
}

// Relaxed: a reader that sees the new value goes on to take `lock`.
void SharedProcArray::next_generation() const noexcept {
  header_.generation.store(header_.generation.load(relaxed) + 1, relaxed);
}

[[gnu::flatten]] Status SharedProcArray::end_transaction(Slot slot, Xid latest) const noexcept {
  if (!header_.lock.try_lock()) {
    return end_in_group(slot);
  }
  // An only xid that is next in order would be listed and at once unlisted.
  if (latest == header_.xmax && entry_numbers_[slot] == 0) {
    written(header_.xmax) = successor(latest);
  } else {
    list_before(latest + 1);
    unlist(slot);
  }
  next_generation();
  header_.lock.unlock();
  return Status::ok;
}

Status SharedProcArray::end_subxids(Slot slot, Xid latest, std::size_t kept) const noexcept {
  const ExclusiveArrayLock changing(*this, header_.lock);
  if (!changing) {
    return Status::client_died;
  }
  list_before(latest + 1);
  const std::uint32_t entry = entry_numbers_[slot] - 1;
  if (kept <= header_.config.cached_subxids) {
    header_.subxids -= subxid_counts_[entry] - static_cast<std::uint32_t>(kept);
    written(subxid_counts_[entry]) = static_cast<std::uint8_t>(kept);
    written(flags_[entry]).bits &= EntryFlags::kVacuum;
  }
  next_generation();
  return Status::ok;
}

// Let g be the generation seen here. A snapshot of generation g or later has an xmin no older than
// the bound from the entries. One of an earlier generation has published its xmin where the second
// loop sees it: a fresh one did so under `lock`, and a reused one before its fence.
Result<SharedProcArray::Horizons> SharedProcArray::horizons(Waiter waiter) const noexcept {
  Horizons oldest{};
  const auto include = [&oldest](Xid xid, bool vacuum) {
    oldest.oldest_in_use = std::min(oldest.oldest_in_use, xid);
    oldest.oldest_xmin = vacuum ? oldest.oldest_xmin : std::min(oldest.oldest_xmin, xid);
  };
  {
    const SharedArrayLock reading(*this, header_.lock, waiter);
    if (!reading) {
      return Status::client_died;
    }
    note_scan();
    oldest = {header_.xmax, header_.xmax};
    for (std::size_t entry = 0; entry < header_.entries; ++entry) {
      include(widen_xid(xids_[entry], header_.xmax), flags_[entry].is_vacuum());
    }
  }

  fence(seq_cst);  // Pairs with the fence in Backend::try_reuse().
  const std::size_t per_line = (header_.config.max_clients + xmin_lines_ - 1) / xmin_lines_;
  for (std::size_t line = 0; line < xmin_lines_; ++line) {
    for (std::size_t i = 0; i < per_line; ++i) {
      if (const auto [xid, vacuum] =
              xmins_[line * kXminsPerLine + i].read(header_.config.first_xid);
          is_assignable(xid)) {
        include(xid, vacuum);
      }
    }
  }

  // A reuse that is about to fail shows a stale xmin for a moment, so the best answer so far
  // stands.
  tsan::writer_publishes(&header_.horizon);
  Xid known = header_.horizon.load(acquire);  // Pairs with the release below.
  while (known < oldest.oldest_xmin &&
         !header_.horizon.compare_exchange(known, oldest.oldest_xmin, acq_rel, acquire)) {
  }
  tsan::after_writers(&header_.horizon);  // Backend::release_snapshots() publishes there too.
  oldest.oldest_xmin = std::max(oldest.oldest_xmin, known);
  return oldest;
}

}  // namespace bufmap::detail
