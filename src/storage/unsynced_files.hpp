// The one owner of a file storage's durability: what is unsynced, and whether a sync has failed.
//
// STATE lists each changed file and name with the round of its last change. A sync begins a new
// round, syncs what is listed, and then strikes out the entries of earlier rounds. A writer looks
// at the round before and after each change, and lists its file again whenever that has moved on.
// So from before a change begins until a later sync has succeeded, an entry stands for it.
//
// Linux reports a failed write-back to each descriptor that was open at the time, and to a later
// one only if nobody has yet been told. Hence three rules:
//
//   1. A sync sets a bit in STATE before it asks the kernel, and clears it as it counts the result.
//      A bit whose process has died counts as a failure.
//   2. A flush succeeds only once every sync that overlapped it has said that it succeeded.
//   3. A descriptor that has written is asked before it is closed, even if another has synced its
//      file. Should it alone know of a failure, some flush has wrongly succeeded: writes are lost.
//
// Progress: a writer takes STATE's lock once for each file and round. Nobody holds it while a data
// file is synced, and every wait ends with busy after the directory's timeout.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>

#include <atomic>
#include <cstdint>
#include <span>

#include "storage/data_directory.hpp"

namespace bufmap::detail {

// What has been written through one descriptor since it was last asked.
struct Writes {
  std::atomic<std::uint64_t> round{0};     // Of the last, or zero if there is none.
  std::atomic<std::uint64_t> failures{0};  // STATE's count at that time.
};

// Null stands for all forks.
inline bool touches(const Range* range, FileId id) noexcept {
  id.block = range != nullptr ? range->fields().first.block : 0;
  return range == nullptr || range->contains(id);
}

struct UnsyncedEntry {
  bool is_in(const Range* range) const noexcept { return parent != 0 || touches(range, id); }
  bool stands_for(const UnsyncedEntry& other) const noexcept {
    return parent == other.parent && (parent != 0 || id == other.id);
  }

  std::uint64_t round;
  std::uint64_t parent;  // Zero for a file's contents. For its name, a hash of its directory's.
  FileId id;
  std::uint32_t unused;
};
static_assert(sizeof(UnsyncedEntry) == 40);

class UnsyncedFiles {
 public:
  // For that many entries, STATE needs no new space.
  static constexpr std::size_t kRoom = 800 * sizeof(UnsyncedEntry);

  class Sync;

  // `state` is STATE, or is closed if the directory is read-only.
  UnsyncedFiles(const DataDirectory& directory, File state) noexcept
      : directory_(directory), state_(std::move(state)) {}

  // Each comes both before and after a change.
  BUFMAP_API Status record(const FileId& id, const File& file, Writes& writes) const noexcept;
  Status record_name(const FileId& id, const char* name) const noexcept;

  // Applies rule 3 to a descriptor that is about to be closed. If STATE cannot be had, the kernel
  // is asked nothing, and the file stays listed.
  void sync_to_close(const FileId& id, const File& file, Writes& writes) const noexcept;

  // The last round that a flush has covered, or zero after an error.
  std::uint64_t durable_round() const noexcept;

  // For a read-only directory, which can sync nothing. Fails with permission unless none is needed.
  Status check_all_synced() const noexcept;

 private:
  Status add(UnsyncedEntry entry, Writes* writes) const noexcept;

  const DataDirectory& directory_;
  File state_;
};

// One setting and clearing of a bit, by rule 1.
class UnsyncedFiles::Sync {
 public:
  // One that is to strike out entries needs a `new_round`.
  static Result<Sync> begin(const DataDirectory& directory, bool new_round) noexcept;

  // As they were at the beginning.
  std::span<const UnsyncedEntry> entries() const noexcept { return entries_.span(); }
  bool needs_all_files() const noexcept { return began_.all_files != 0; }

  // Takes the result of a call that has synced something, or has failed to get at it.
  Status note(Status status) noexcept;
  Status sync(const File& file, Writes& writes) noexcept;
  // For a descriptor whose writes another has synced.
  Status ask(const File& file, Writes& writes) noexcept;

  // Strikes out the entry of `synced`, if there is one.
  void end(const FileId* synced) noexcept;
  // Ends a sync of a range's entries, whose result was `status`, and gives the verdict of rule 2.
  Status end_flush(Status status, const Range* range = nullptr) noexcept;

 private:
  Sync(StateFile state, Timeout timeout) noexcept : state_(std::move(state)), timeout_(timeout) {}

  Status note(Status status, Writes& writes, std::uint64_t round) noexcept;
  template <class Covers>
  Status finish(Covers covers, bool covers_all) noexcept;

  StateFile state_;
  Timeout timeout_;
  StateHeader began_{};
  PrivateArray<UnsyncedEntry> entries_;
  unsigned index_ = 0;  // Of its bit.
  int failure_ = 0;     // The errno of a failed sync.
  bool has_lost_writes_ = false;
};

}  // namespace bufmap::detail
