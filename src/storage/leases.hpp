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

#include <optional>

#include "memory/cache_identity.hpp"
#include "storage/data_directory.hpp"

namespace bufmap::detail {

// It needs no lock. A place that is being reused may be read torn, but not twice in the same way.
inline std::optional<StateEntry> lease_on(const DataDirectory& directory,
                                          const FileId& id) noexcept {
  const StateEntry key{0, 0, id, StateEntry::Kind::lease};
  StateEntry lease{};
  const auto read_twice = [&](const StateEntry& place) {
    if (!key.matches(place)) {
      return false;
    }
    lease = place;
    fence(acquire);
    return key.matches(place) && place.detail == lease.detail;
  };
  const std::span all = directory.entries();
  return key.probe(all, read_twice) < all.size() ? std::optional(lease) : std::nullopt;
}

// Grants or renews one for this round. Any lease on the name must be for that `identity`. Their
// room is bounded, since a flush checks each of them under the lock.
inline bool try_lease(StateLock& state, const FileId& id, std::uint64_t identity) noexcept {
  const std::size_t room = std::max(StateHeader::places(StateHeader::kReservedOrder),
                                    2 * state.directory.options().open_files);
  return state.list({0, identity, id, StateEntry::Kind::lease}, room) == Status::ok;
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

// Ends each lease for which `bool is_over(const StateEntry&)`, once a new round has begun. If there
// is none it writes nothing, so a full disk is no error.
template <class Over>
Status revoke_leases(StateLock& state, Over is_over) noexcept {
  const auto is_revoked = [&](const StateEntry& each) { return each.is_lease() && is_over(each); };
  if (std::ranges::none_of(state.directory.entries(), is_revoked)) {
    return Status::ok;
  }
  BUFMAP_TRY(state.begin_round());
  return state.strike_out(is_revoked);
}

// Begins a round, and ends those whose files still have their names. Fails with stale if another is
// left.
inline Status end_leases(StateLock& state) noexcept {
  Status kept = Status::ok;
  const auto has_name = [&](const StateEntry& lease) {
    const Result<std::uint64_t> named = state.directory.identify(lease.id);
    kept = !named ? named.status() : *named != lease.detail ? Status::stale : kept;
    return named && *named == lease.detail;
  };
  BUFMAP_TRY(state.begin_round());
  BUFMAP_TRY(state.strike_out([&](const auto& each) { return each.is_lease() && has_name(each); }));
  return kept;
}

// For when no cache has clients. It ends them all, and where end_leases() fails, every cache
// becomes stale.
inline Status reset_leases(StateLock& state) noexcept {
  const bool has_any = std::ranges::any_of(state.directory.entries(), &StateEntry::is_lease);
  if (const Status status = has_any ? end_leases(state) : Status::ok; status != Status::stale) {
    return status;
  }
  state.header.token = state.header.token != 0 ? draw_random() : 0;
  return revoke_leases(state, [](const StateEntry&) { return true; });
}

}  // namespace bufmap::detail
