// The one owner of a file storage's durability: what is unsynced, and whether a sync has failed.
//
// STATE lists each changed file and name with the round of its last change. A sync begins a new
// round, syncs what is listed, and then strikes out the entries of earlier rounds. A writer looks
// at the round before and after each change, and lists its file again whenever that has moved on.
// So from before a change begins until a later sync has succeeded, an entry stands for it.
//
// Linux reports a failed write-back to each descriptor that was open at the time, and to a later
// one only if nobody has yet been told. So a descriptor is a witness to the syncs that began after
// it was opened: whatever they were told, it is told too. Hence four rules:
//
//   1. A sync lists itself before it asks the kernel, and strikes that out once it has counted the
//      result. It asks only descriptors that its own process has opened.
//   2. A flush waits for every sync that overlapped it, and fails if any has.
//   3. A sync that has died leaves a doubt. While it is listed, only its witnesses strike out a
//      file. A flush with no others ends the doubt, and any other flush fails.
//   4. A descriptor that has written is asked before it is closed, even if another has synced its
//      file. Should it alone know of a failure, some flush has wrongly succeeded: writes are lost.
//
// Progress: a writer takes STATE's lock once for each file and round. Nobody holds it while a data
// file is synced, and every wait ends with busy after the directory's timeout.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "storage/data_directory.hpp"

namespace bufmap::detail {

// A descriptor, and what has been written through it since it was last asked.
struct DataFile {
  FileId id{};
  File file;
  Origin opener;
  std::atomic<std::uint64_t> syncs{0};     // It is a witness to those with higher numbers.
  std::atomic<std::uint64_t> identity{0};  // Zero until it is needed. No other file can get it.
  std::atomic<std::uint64_t> written{0};   // The round of the last write, or zero if there is none.
  std::atomic<std::uint64_t> failures{0};  // STATE's count at that time.
};

// Lists the file as unsynced. It comes both before and after a change.
BUFMAP_API Status list_contents(const DataDirectory& directory, DataFile& data) noexcept;
// It comes after a creation, or before a removal that is made under the same lock.
Status list_name(const Directory& directory, StateLock& state, const FileId& id,
                 const char* name) noexcept;

// Applies rule 4 to a descriptor that is about to be closed. If STATE cannot be had, the kernel is
// asked nothing, and the file stays listed.
void sync_to_close(const DataDirectory& directory, DataFile& data) noexcept;

// For a read-only directory, which can sync nothing. Fails with permission unless none is needed.
Status check_all_synced(const DataDirectory& directory) noexcept;

// One listing and striking out, by rule 1.
class Sync {
 public:
  // Only the last two begin a round, and only a flush ends the leases.
  enum class Purpose { ask, close, flush };

  static Result<Sync> begin(const DataDirectory& directory, Purpose purpose) noexcept;

  // They include all that were listed at the beginning, and that no other sync has struck out.
  std::span<const StateEntry> entries() const noexcept { return state_.entries(); }
  bool needs_all_files() const noexcept { return began_.all_files != 0; }
  Status sync_all(const Directory& directory) noexcept {
    unwitnessed_ = UINT64_MAX - 1;
    return note(directory.sync_all(/*reread=*/false));
  }

  // Takes the result of a call that has synced something, or has failed to get at it.
  Status note(Status status) noexcept;
  // Syncs the file, or only asks its descriptor if another has synced the writes.
  Status sync(DataFile& data, bool only_ask) noexcept;

  // Strikes out the contents of `synced`, unless that is null.
  void end(const FileId* synced) noexcept;
  // Ends a sync of a range's entries, whose result was `status`, and gives the verdict. A doubt
  // becomes a failure, after which the caller writes its pages again. One who cannot `keeps_doubt`
  // for a witness to end, and gets writes_lost with EOWNERDEAD meanwhile.
  Status end_flush(Status status, const Range* range, bool keeps_doubt = false) noexcept;

 private:
  Sync(StateLock state, Timeout timeout) noexcept
      : state_(std::move(state)), timeout_(timeout), began_(state_.header) {}

  Status finish() noexcept;

  StateLock state_;
  Timeout timeout_;
  StateHeader began_;              // This sync's number is the next after its `syncs`.
  std::uint64_t oldest_live_ = 0;  // The listed syncs before it were dead as this one began.
  std::uint64_t unwitnessed_ = 0;  // It has used a descriptor that is no witness to those up to it.
  int failure_ = 0;                // The errno of a failed sync.
  bool has_lost_writes_ = false;
};

}  // namespace bufmap::detail
