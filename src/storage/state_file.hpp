// The bytes of the file STATE, through which the processes of a data directory agree: a header,
// and then a list. Only the token ever has to be durable.
#pragma once

#include <bufmap/detail/os/stamp.hpp>

#include <algorithm>

#include "storage/directory.hpp"

namespace bufmap::detail {

// The fork numbers that a directory has, which spare a drop from listing it.
struct ForkSet {
  void add(std::int32_t fork) noexcept {
    if (is_whole() && std::find(forks, forks + count, fork) == forks + count) {
      forks[count++] = fork;
    }
  }
  bool is_whole() const noexcept { return count < std::size(forks); }

  std::uint32_t count;
  std::int32_t forks[65];
};

// An entry never moves, and its kind is written last, so the list can be read without a lock.
struct StateEntry {
  enum class Kind : std::uint32_t { free, contents, name, lease, sync };

  static constexpr std::size_t kRoom = 800;  // The list has at least that many places.
  static constexpr std::size_t kMost = 1 << 18;
  static constexpr std::size_t kSyncPlaces = 4;  // Kept for syncs, which a full disk must not stop.

  bool is_listed() const noexcept { return kind != Kind::free && kind != Kind::lease; }
  bool is_contents_of(const FileId& of) const noexcept {
    return kind == Kind::contents && id == of;
  }
  bool is_lease_on(const FileId& on) const noexcept { return kind == Kind::lease && id == on; }

  std::uint64_t round;
  // For a name, a hash of its directory's. For a lease, the file's identity. For a sync, its
  // number.
  std::uint64_t detail;
  FileId id;
  Kind kind;
};
static_assert(sizeof(StateEntry) == 40);

// Version 2. All that must outlast a crash lies in the first sector, so no crash tears it.
struct StateHeader {
  static constexpr std::uint64_t kMagic = detail::magic("bufmapD2");
  static constexpr std::uint64_t kVersion1 = detail::magic("bufmapD1");

  std::size_t lease_part() const noexcept { return lease_room / 64 + 1; }
  void count_in(std::size_t place, const StateEntry& entry) noexcept {
    leased |= entry.kind == StateEntry::Kind::lease ? std::uint64_t{1} << place / lease_part() : 0;
    listed = std::max<std::uint64_t>(listed, entry.is_listed() ? place + 1 : 0);
  }
  void count_failure(int cause) noexcept {
    ++failures;
    last_errno = cause;
    has_failed = 1;
  }

  std::uint64_t magic;
  std::uint64_t directory;  // Its inode, which tells the file from a copy's or a hard link's.
  // As release 0.2.0 left them: its count of changes, and where that stood as each user left.
  std::uint64_t changes, owner, former_owners[16][2];

  // See binding.hpp.
  std::uint64_t token, first_token;
  std::uint64_t cache, holder;  // The id and the number of the last cache that had clients.

  // See unsynced_files.hpp. The first four are rounds, and the next four count syncs.
  std::uint64_t round, changed, durable, all_files;
  std::uint64_t syncs, failures, reported, lost;
  std::int32_t last_errno;
  std::uint32_t has_failed;  // A sync has, since the files were last repaired.

  // Leases are hashed over the first `lease_room` places, and all else lies in the first `listed`.
  // Each 64th of that room has a bit in `leased` while it may hold one. So a walk of either kind
  // follows their number, and not that of the places.
  std::uint64_t entries, lease_room, listed, leased;
  ForkSet forks;
};
static_assert(sizeof(StateHeader) == 688 && offsetof(StateHeader, token) == 288);

}  // namespace bufmap::detail
