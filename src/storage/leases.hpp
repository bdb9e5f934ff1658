// Leases, under which a file is used with no check of its name.
//
// Another process may drop a file, and another program may replace it. So each use asks the kernel
// whether the descriptor's file still has the name, unless the file has a lease for this round:
//
//   - A file that is used often gets one. It is an entry in STATE, with the file's identity.
//   - A drop strikes it out and begins a round, so that everybody asks again.
//   - A flush begins a round too, asks for each leased file, and then ends its lease.
//
// A lease on a file that has lost its name means that pages may have come from, or gone to, the old
// file. It stays until the fork is dropped or forgotten, and makes every flush and every use of the
// new file fail.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/table/hash.hpp>

#include <bit>
#include <optional>

#include "memory/cache_identity.hpp"
#include "storage/data_directory.hpp"

namespace bufmap::detail {

// The first of the places where a lease on the file may be, for which `wanted`; or else null.
template <class Wanted>
const StateEntry* find_lease_place(const DataDirectory& directory, const FileId& id,
                                   Wanted wanted) noexcept {
  constexpr std::size_t kWays = 16, kFirst = StateEntry::kSyncPlaces;
  const std::size_t room = directory.header().lease_room;
  if (room < StateEntry::kRoom) {
    return nullptr;
  }
  const std::span ways =
      directory.places(room).subspan(kFirst + hash(id) % (room - kFirst - kWays), kWays);
  const auto place = std::ranges::find_if(ways, wanted);
  return place != ways.end() ? &*place : nullptr;
}

// It needs no lock. A place that is being reused may be read torn, but not twice in the same way.
inline std::optional<StateEntry> lease_on(const DataDirectory& directory,
                                          const FileId& id) noexcept {
  StateEntry lease{};
  const auto read_twice = [&](const StateEntry& place) {
    if (!place.is_lease_on(id)) {
      return false;
    }
    lease = place;
    fence(acquire);
    return place.is_lease_on(id) && place.detail == lease.detail;
  };
  return find_lease_place(directory, id, read_twice) ? std::optional(lease) : std::nullopt;
}

// Grants or renews one for this round. Any lease on the name must be for that `identity`.
inline bool try_lease(StateLock& state, const FileId& id, std::uint64_t identity) noexcept {
  const bool renews = lease_on(state.directory, id).has_value();
  const StateEntry* const place = find_lease_place(state.directory, id, [&](const auto& each) {
    return renews ? each.is_lease_on(id) : each.kind == StateEntry::Kind::free;
  });
  return place && state.put(*place, {0, identity, id, StateEntry::Kind::lease}) == Status::ok;
}

// Fails with stale if a lease on the name is for a file that has lost it. Without the lock, a drop
// and a new lease may come between the two looks.
inline Status check_lease(const DataDirectory& directory, const FileId& id) noexcept {
  const auto check = [&] {
    const std::optional<StateEntry> lease = lease_on(directory, id);
    return lease && BUFMAP_TRY(directory.identify(id)) != lease->detail ? Status::stale
                                                                        : Status::ok;
  };
  const Status status = check();
  const Result<StateLock> state =
      status == Status::stale ? StateLock::take(directory) : Status::busy;
  return state ? check() : status;
}

// Ends each lease for which `bool is_over(const StateEntry&)`. A round begins before the first
// ends, or `at_once`. So a full disk is no error if there is nothing to do.
template <class Over>
Status revoke_leases(StateLock& state, bool at_once, Over is_over) noexcept {
  StateHeader& header = state.header;
  const auto begin_round = [&, next = header.round + 1] {
    header.round = next;
    return state.commit();
  };
  BUFMAP_TRY(at_once ? begin_round() : Status::ok);
  const std::span room = state.directory.places(header.lease_room);
  std::uint64_t kept = 0;
  for (std::uint64_t left = header.leased; left != 0; left &= left - 1) {
    const std::size_t part = header.lease_part();
    const std::size_t first = static_cast<std::size_t>(std::countr_zero(left)) * part;
    for (std::size_t i = first; i < std::min(first + part, room.size()); ++i) {
      if (room[i].kind == StateEntry::Kind::lease && is_over(room[i])) {
        BUFMAP_TRY(begin_round());
        BUFMAP_TRY(state.free(room[i]));
      } else if (room[i].kind == StateEntry::Kind::lease) {
        kept |= left & -left;
      }
    }
  }
  header.leased = kept;
  static_cast<void>(state.commit());  // A bit too many only lengthens the next walk.
  return Status::ok;
}

// Begins a round, and revokes those whose files still have their names. Fails with stale if another
// is left.
inline Status end_leases(StateLock& state) noexcept {
  Status kept = Status::ok;
  BUFMAP_TRY(revoke_leases(state, /*at_once=*/true, [&](const StateEntry& lease) {
    const Result<std::uint64_t> named = state.directory.identify(lease.id);
    kept = !named ? named.status() : *named != lease.detail ? Status::stale : kept;
    return named && *named == lease.detail;
  }));
  return kept;
}

// For when no cache has clients. It ends them all, and where end_leases() fails, every cache
// becomes stale. It commits.
inline Status reset_leases(StateLock& state) noexcept {
  const Status status = state.header.leased != 0 ? end_leases(state) : state.commit();
  if (status != Status::stale) {
    return status;
  }
  state.header.token = state.header.token != 0 ? draw_random() : 0;
  return revoke_leases(state, /*at_once=*/true, [](const StateEntry&) { return true; });
}

}  // namespace bufmap::detail
