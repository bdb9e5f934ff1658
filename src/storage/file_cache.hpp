// One process's open files in a data directory.
//
// Threads share the cache through a count of users in each entry, and nobody waits for an entry. So
// fork() is safe at any moment: the child only loses the entries that other threads were using. It
// opens its files anew, since the kernel would tell a failure to only one of the two.
#pragma once

#include <memory>

#include "storage/unsynced_files.hpp"

namespace bufmap::detail {

class FileCache {
 public:
  enum class Access { read, write, create };

  struct Entry : DataFile {
    // For a file that has lost its name. The descriptor is closed when its last use ends.
    void discard() noexcept { written = fingerprint = 0; }
    bool try_take() noexcept {
      std::uint32_t none = 0;
      return users.compare_exchange_strong(none, kChanging);
    }
    bool owes_sync() const noexcept { return written != 0 && !opener.is_inherited(); }

    bool writable = false;
    bool is_cached = true;                      // Otherwise it was made for one use.
    std::atomic<std::uint32_t> users{0};        // With kChanging, the entry is one thread's.
    std::atomic<std::uint32_t> fingerprint{0};  // Of `id`, or zero if nobody is to find the entry.
    std::atomic<std::uint64_t> leased{kNoLease};  // The round of its lease.
    // Each time that `round` moves, the others start again from zero.
    std::atomic<std::uint64_t> round{0}, checks{0};
    std::atomic<std::uint64_t> reserved{0};  // The file has its space up to there.
  };
  struct Release {
    BUFMAP_API void operator()(Entry* entry) const noexcept;
    FileCache* cache;
  };
  // One use of a file, which stays open meanwhile. Its cache must outlive it.
  using Use = std::unique_ptr<Entry, Release>;

  // `flags` are added to those of each open. `directory` must outlive the cache.
  FileCache(DataDirectory& directory, std::size_t open_files, int flags) noexcept;
  FileCache(const FileCache&) = delete;
  FileCache& operator=(const FileCache&) = delete;
  ~FileCache();

  // Fails with not_found or stale, or with read_only for a write.
  BUFMAP_API Result<Use> open(const FileId& id, Access access) noexcept;
  // See list_contents().
  BUFMAP_API Status note_change(Entry& entry) const noexcept;
  // Makes every finished change durable, whichever process made it. A range, unless it is null,
  // leaves out the contents of other forks. See Sync::end_flush() for the rest.
  Status sync(const Range* range, bool keeps_doubt = false) noexcept;
  // Of what this process has written. The next sync reports any failure.
  Status start_write_back(const Range* range) noexcept;

 private:
  static constexpr std::uint32_t kChanging = std::uint32_t{1} << 31;
  static constexpr std::uint64_t kNoLease = UINT64_MAX;

  template <class Wanted>
  Entry* search(std::uint64_t hash, std::size_t skip, Wanted wanted) noexcept;
  Use try_use(Entry& entry) noexcept;
  Result<Use> open_anew(const FileId& id, Access access, std::uint64_t round) noexcept;
  Status check_name(Entry& entry, std::uint64_t round) const noexcept;
  Entry* take_entry(const FileId& id, bool may_sync) noexcept;
  void close(Entry& entry) const noexcept;
  bool close_idle() noexcept;
  template <class Visit>
  Status for_each_written(const Range* range, Visit visit) noexcept;
  Status sync_files(Sync& sync, const Range* range) noexcept;

  DataDirectory& directory_;
  int flags_;
  std::span<Entry> entries_;  // Empty if memory is short, and then no file stays open.
  std::atomic<std::size_t> evictions_{0};
  // Closing a written file needs a descriptor for STATE, and this one makes way for it.
  std::atomic<int> spare_;
};

}  // namespace bufmap::detail
