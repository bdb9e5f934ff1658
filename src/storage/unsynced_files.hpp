// The files of a directory that some process has changed and none has synced since. The table is in
// memory that they all share, and all zeros is an empty one.
//
// An entry is one word and a file's id. Two more stand for the directory's names and for all files.
//
//   free -> filling -> dirty   a writer takes the entry, stores the id, and counts itself in
//   dirty -> free              a sync succeeded, and no writer was counted in since before it began
//
// Invariant: from before a change begins until a sync that began after it has succeeded, a dirty
// entry stands for it. Writers that race may give a file two entries, which costs a second sync.
// The word counts the finished changes and the times that it was freed, so one compare-and-swap
// proves both that nobody wrote and that the id is still the same.
//
// Linux reports a failed write-back only once. So whoever sees one counts it in `failures`, and
// those who sync one file take turns, or the second could succeed before the first had counted.
//
// Progress: writers are lock-free. A sync waits for another of the same file, for a bounded time. A
// writer that dies leaves its entry dirty, and so synced every time, until reset(). All operations
// are sequentially consistent, since a system call follows each.
#pragma once

#include <bufmap/detail/os/seam.hpp>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "os/file.hpp"
#include "storage/file_id.hpp"

namespace bufmap::detail {

// The failed syncs so far, and the last one's errno.
enum class SyncFailures : std::uint64_t {};

class UnsyncedFiles {
 public:
  class Entry;

  struct EndChange {
    void operator()(Entry* entry) const noexcept;
  };
  // Counts a writer in an entry for as long as it lasts, unless it is null.
  using Change = std::unique_ptr<Entry, EndChange>;

  // A dirty entry as it was at one moment.
  struct Dirty {
    Entry* entry;
    std::uint64_t word;
    FileId id;

    bool has_writers() const noexcept;
    // Frees the entry unless it has changed. Everything before that moment must be durable.
    void forget() const noexcept;
  };

  class Entry {
   public:
    std::optional<Dirty> look() noexcept;
    // For names() and all_files(), which need no id.
    Change begin_change() noexcept;

   private:
    friend UnsyncedFiles;

    bool try_join(const FileId& id) noexcept;
    bool try_fill(const FileId& id) noexcept;
    void take_turn(ProcessId self, Timeout timeout) noexcept;

    std::atomic<std::uint64_t> word_, number_, group_and_fork_;
    std::atomic<ProcessId> syncer_;
  };

  // Clears what dead processes left behind. Nobody else may be using the table.
  void reset() noexcept;

  Entry& names() noexcept { return names_; }
  Entry& all_files() noexcept { return all_files_; }
  std::span<Entry> entries() noexcept { return entries_; }
  // The entries that may stand for `id`.
  std::span<Entry> entries_for(const FileId& id) noexcept;
  std::optional<Dirty> find(const FileId& id) noexcept;

  // The result is null if all of entries_for(id) are taken.
  Change begin_change(const FileId& id) noexcept;

  // Syncs in turn, unless another's sync has freed the entry meanwhile. Success calls forget().
  Status sync(const Dirty& dirty, const File& file, Timeout timeout) noexcept;
  Status sync(const File& file) noexcept;

  SyncFailures failures() const noexcept { return failures_; }
  SyncFailures reported_failures() const noexcept { return reported_; }
  // Returns the error of the last failure after `since`, with its errno, or else Status::ok.
  Status report_failures(SyncFailures since) noexcept;

 private:
  static constexpr std::size_t kEntries = 1024, kWays = 32;

  std::atomic<SyncFailures> failures_, reported_;
  Entry names_, all_files_;
  Entry entries_[kEntries];
};

}  // namespace bufmap::detail
