// One process's open files in a data directory.
//
// Each use asks the kernel whether the descriptor's file still has the name, since another process
// may have dropped it, or another program replaced it.
//
// Threads share the cache through a count of users in each entry, and nobody waits for an entry. So
// fork() is safe at any moment: the child only loses the entries that other threads were using.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>

#include "storage/unsynced_files.hpp"

namespace bufmap::detail {

class OpenFile;

class FileCache {
 public:
  enum class Access { read, write, create };

  // `flags` are added to those of each open. `directory` and `unsynced` must outlive the cache.
  FileCache(DataDirectory& directory, const UnsyncedFiles& unsynced, std::size_t open_files,
            int flags) noexcept;
  FileCache(const FileCache&) = delete;
  FileCache& operator=(const FileCache&) = delete;
  ~FileCache();

  // Fails with not_found, or with read_only for a write.
  BUFMAP_API Result<OpenFile> open(const FileId& id, Access access) noexcept;
  // Makes every finished change durable, whichever process made it. A range, unless it is null,
  // leaves out the contents of other forks.
  BUFMAP_API Status sync(const Range* range) noexcept;
  // Of what this process has written. The next sync reports any failure.
  BUFMAP_API Status start_write_back(const Range* range) noexcept;

 private:
  friend OpenFile;

  struct Entry {
    FileId id{};
    File file;
    bool writable = false;
    dev_t device = 0;
    ino_t inode = 0;  // While the descriptor is open, no other file can have it.
    Writes writes;
    std::atomic<std::uint32_t> users{0};        // With kChanging, the entry is one thread's.
    std::atomic<std::uint32_t> fingerprint{0};  // Of `id`, or zero if nobody is to find the entry.
  };

  static constexpr std::uint32_t kChanging = std::uint32_t{1} << 31;
  static constexpr std::size_t kMaxWays = 64;

  template <class Wanted>
  Entry* search(const FileId& id, std::size_t skip, Wanted wanted) noexcept;
  Result<OpenFile> find_or_open(const FileId& id, const char* name, Access access) noexcept;
  Entry* take_entry(const FileId& id, bool may_sync) noexcept;
  BUFMAP_API void release(Entry& entry) noexcept;
  bool has(const Entry& entry) const noexcept {
    const std::less before;
    return !before(&entry, entries_.data()) && before(&entry, entries_.data() + entries_.size());
  }
  template <class Visit>
  Status for_each_written(const Range* range, Visit visit) noexcept;
  static bool try_take(Entry& entry) noexcept;
  static bool try_use(Entry& entry) noexcept;
  void close(Entry& entry) const noexcept;
  bool close_idle() noexcept;
  Status sync_entry(UnsyncedFiles::Sync& sync, const UnsyncedEntry& entry) noexcept;

  DataDirectory& directory_;
  const UnsyncedFiles& unsynced_;
  int flags_;
  std::span<Entry> entries_;  // Empty if memory is short, and then no file stays open.
  std::atomic<std::size_t> evictions_{0};
  // Closing a written file needs a descriptor for STATE, and this one makes way for it.
  std::atomic<int> spare_{-1};
};

// One use of a file, which stays open meanwhile. Its cache must outlive it.
class OpenFile {
 public:
  OpenFile(OpenFile&& other) noexcept
      : size(other.size),
        allocated(other.allocated),
        cache_(other.cache_),
        entry_(std::exchange(other.entry_, nullptr)) {}
  ~OpenFile() {
    if (entry_ != nullptr) {
      cache_->release(*std::exchange(entry_, nullptr));
    }
  }

  const File& file() const noexcept { return entry_->file; }
  // False if the cache had no room for it.
  bool is_cached() const noexcept { return cache_->has(*entry_); }
  // Lists the file as unsynced. It comes both before and after a change.
  Status record() const noexcept {
    return cache_->unsynced_.record(entry_->id, entry_->file, entry_->writes);
  }
  // For a file that has lost its name. The descriptor is closed when its last use ends.
  void discard() const noexcept {
    entry_->fingerprint = 0;
    entry_->writes.round = 0;
  }

  std::uint64_t size, allocated;  // In bytes, as this use began.

 private:
  friend FileCache;
  OpenFile(FileCache& cache, FileCache::Entry& entry, const FileInfo& info) noexcept
      : size(static_cast<std::uint64_t>(info.st_size)),
        allocated(static_cast<std::uint64_t>(info.st_blocks) * 512),
        cache_(&cache),
        entry_(&entry) {}

  FileCache* cache_;
  FileCache::Entry* entry_;
};

}  // namespace bufmap::detail
