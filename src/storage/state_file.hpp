// The bytes of the file STATE, through which the processes of a data directory agree: a header,
// and then a table. Only the token ever has to be durable.
#pragma once

#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/detail/table/hash.hpp>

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

// An entry never moves, and its kind is written last, so the table can be read without a lock.
struct StateEntry {
  enum class Kind : std::uint32_t { free, contents, name, lease, sync };

  static constexpr std::size_t kSyncPlaces = 4;  // Kept for syncs, which a full disk must not stop.

  bool is_lease() const noexcept { return kind == Kind::lease; }
  bool is_of_file() const noexcept { return kind == Kind::contents || is_lease(); }
  bool matches(const StateEntry& other) const noexcept {
    return kind == other.kind && (is_of_file() ? id == other.id : detail == other.detail);
  }

  // The first of its places that is `wanted` or lies past the table. It hashes to one in each
  // stretch, and each stretch is an eighth of all before it. So entries crowd at the table's front,
  // a walk follows their number, and a search follows its logarithm.
  template <class Wanted>
  std::size_t probe(std::span<const StateEntry> table, Wanted wanted) const noexcept {
    std::uint64_t key = is_of_file() ? hash(id) : detail;
    for (std::size_t start = kind == Kind::sync ? 0 : kSyncPlaces;; start += start / 8 + 1) {
      key *= 0x9E3779B97F4A7C15;
      const std::size_t place = start + ((key >> 32) * (start / 8 + 1) >> 32);
      if (place >= table.size() || wanted(table[place])) {
        return place;
      }
    }
  }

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
  // A new file has space for a table of kReservedOrder, which a full disk then cannot refuse.
  static constexpr std::uint64_t kLeastOrder = 4, kReservedOrder = 10, kMostOrder = 18;

  static constexpr std::size_t places(std::uint64_t order) { return (std::size_t{1} << order) - 1; }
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

  std::uint64_t order;  // Of the table's size. Only one byte changes, so no reader sees it torn.
  ForkSet forks;
};
static_assert(sizeof(StateHeader) == 664 && offsetof(StateHeader, token) == 288);

}  // namespace bufmap::detail
